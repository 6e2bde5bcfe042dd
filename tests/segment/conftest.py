import pytest
from click.testing import CliRunner
from support import model_data as data

from mrflearn.cli import main


@pytest.fixture
def load(tmp_path):
    """The samples of a source, at some options of the model."""

    def samples(source=".", root=tmp_path, truth=True, **options):
        return data.load(data.Kind("segment", **options), source, root, truth)

    return samples


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a spec briefly, and return its output folder."""

    def folder(spec, *more, report=False):
        if not report:  # Drawing takes longer than training.
            monkeypatch.setattr("mrflearn.experiment.evaluation.write_report", lambda *_: None)
        if isinstance(spec, str):
            (tmp_path / "spec.yaml").write_text(spec)
            spec = tmp_path / "spec.yaml"
        words = ["run", str(spec), "-o", str(tmp_path / "out"), "--set=train.epochs=25", *more]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return tmp_path / "out"

    return folder
