import pytest
from click.testing import CliRunner

from mrflearn.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, no_figures):
    """Run a command in a new working directory, check its status, and return all that it printed."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke
