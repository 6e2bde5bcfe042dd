import pytest
from support import model_data as data

from mrflearn.runtime import threads


@pytest.fixture(scope="module")
def one_thread():
    """Handing out such small work costs more than doing it."""
    with pytest.MonkeyPatch.context() as patch, threads.using(1):
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture
def load(tmp_path):
    """The samples of a source, at some options of the model."""

    def samples(source=".", root=tmp_path, truth=True, **options):
        return data.load(data.Kind("segment", **options), source, root, truth)

    return samples


@pytest.fixture
def run(tmp_path, no_figures):
    """Run the text of a spec briefly, and return its output folder."""

    def folder(spec):
        (tmp_path / "spec.yaml").write_text(spec)
        data.command("run", tmp_path / "spec.yaml", "-o", tmp_path / "out", "--set=train.epochs=3")
        return tmp_path / "out"

    return folder
