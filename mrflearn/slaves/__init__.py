"""Subproblems that can be minimised exactly, one kind to a file."""
