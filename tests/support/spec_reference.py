"""Writes the tables of docs/spec.md from the code: `python tests/support/spec_reference.py`."""

from pathlib import Path

from mrflearn.experiment.spec.keys import keys_of
from mrflearn.experiment.spec.sections import DataSettings, Spec, TrainSettings, spec_class
from mrflearn.experiment.spec.validation import sections_in
from mrflearn.inference.options import InferOptions
from mrflearn.tasks import KINDS, task_class

PAGE = Path(__file__).resolve().parents[2] / "docs" / "spec.md"
MARK = "<!-- The rest of this page is written by tests/support/spec_reference.py. -->\n"


def table(keys):
    yield from ("| key | default | meaning |", "|---|---|---|")
    for key in keys:
        choices = f" Choices: `{'`, `'.join(key.choices)}`." if len(key.choices) > 1 else ""
        meaning = (key.description + choices).replace("|", "\\|")
        yield f"| `{key.name}` | {f'`{key.default}`' if key.default else 'required'} | {meaning} |"
    yield ""


def section_lines(title, section):
    keys = [key for key in keys_of(section) if key.name != "kind"]
    yield from (f"### {title}", "")
    yield from table(keys) if keys else ("There are no keys but `kind`.", "")
    for key in keys:
        for inner in key.inner:
            yield from section_lines(f"`{key.name}` in {title}", inner)


def lines():
    yield from ("", "## Every kind", "", "### Top level", "")
    yield from table(key for key in keys_of(Spec) if not key.inner)
    for name, section in (("data", DataSettings), ("train", TrainSettings), ("infer", InferOptions)):
        yield from section_lines(f"`{name}`", section)
    for kind in KINDS:
        model, dataset = task_class(kind), task_class(kind)
        train = keys_of(spec_class(kind).model_fields["train"].annotation)
        own = ", ".join(
            f"`{key.name}: {key.default}`"
            for key in train
            if key.name in model.defaults(model.options_type(kind=kind)).get("train", {})
        )
        yield from (f"## `kind: {kind}`", "", f"Validation goes by `{task_class(kind).main_metric[0]}`.")
        yield from (f"Its own defaults in `train`: {own}.", "") if own else ("",)
        yield from section_lines(f"`model` ({kind})", model.options_type)
        for section in sections_in(dataset.source_type):
            yield from section_lines(f"An item of `data.train`, `validation` or `test` ({kind})", section)
        if dataset.synthetic:
            yield from section_lines(f"`data.synthetic` ({kind})", dataset.synthetic[0])


def expected_page():
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines())


if __name__ == "__main__":
    PAGE.write_text(expected_page(), "utf-8")
