import pytest
from support.commands import command


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Handing out such small work costs more than doing it.


@pytest.fixture
def cli():
    """Run a command, check its status, and return all that it printed."""
    return lambda *arguments, status=0: command(*arguments, status=status).output
