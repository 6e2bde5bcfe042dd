"""Until tasks/base.py takes these from entries.py."""

from mrflearn.io.entries import Role, find_files, source_type  # noqa: F401
