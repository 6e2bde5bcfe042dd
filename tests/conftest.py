import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["support.commands"]

# A cluster's shell often sets these, and some tests count the cores.
for variable in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ.pop(variable, None)

# As in the command: numba makes a great many lasting objects, and searching them for cycles is slow.
gc.set_threshold(100_000)

# The first example of a property test may wait for a kernel to compile.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are kept beside the checkout and not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture
def steps_alone(monkeypatch):
    """The default learner with no second solver, as on a large problem."""
    monkeypatch.setattr("mrflearn.learning.team.second_solver", lambda *_: None)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing a report's figures takes longer than training a tiny model, and few tests look at them."""
    monkeypatch.setattr("mrflearn.experiment.report.plots.render", lambda *_, **__: b"")
    monkeypatch.setattr("mrflearn.experiment.report.plots.strip", lambda _: b"")
