"""Writes the tables of docs/spec.md from the code: `python tests/support/spec_reference.py`."""

from pathlib import Path

from mrflearn.experiment.spec import DataSettings, Spec, TrainSettings, spec_class
from mrflearn.experiment.starter import keys_of
from mrflearn.inference.options import InferOptions
from mrflearn.runtime.settings import sections_in
from mrflearn.tasks import KINDS, task_class

PAGE = Path(__file__).resolve().parents[2] / "docs" / "spec.md"
MARK = "<!-- The rest of this page is written by tests/support/spec_reference.py. -->\n"
SECTIONS = {"data": DataSettings, "train": TrainSettings, "infer": InferOptions}


def table(keys, overruled=()):
    yield from ("| key | default | meaning |", "|---|---|---|")
    for key in keys:
        # Choices that the description names need no list.
        named = all(f"`{choice}`" in key.description for choice in key.choices)
        choices = "" if named or len(key.choices) < 2 else f" Choices: `{'`, `'.join(key.choices)}`."
        default = (f"`{key.default}`" if key.default else "required") + " †" * (key.name in overruled)
        yield f"| `{key.name}` | {default} | {(key.description + choices).replace('|', '&#124;')} |"
    yield ""


def section_lines(title, section, overruled=()):
    keys = [key for key in keys_of(section) if key.name != "kind"]
    yield from (f"### {title}", "", *table(keys, overruled))
    for key in keys:
        for inner in key.inner:
            yield from section_lines(f"`{key.name}` in {title}", inner)


def own_defaults(kind):
    """The kind's defaults in `train` and `infer`, and what each choice of a `model` key changes in them."""
    task = task_class(kind)

    def defaults(**keys):
        spec = spec_class(kind, task.options_type(kind=kind, **keys))
        return {
            f"{name}.{key.name}": key.default
            for name in ("train", "infer")
            for key in keys_of(spec.model_fields[name].annotation)
        }

    general = {f"{name}.{key.name}": key.default for name in SECTIONS for key in keys_of(SECTIONS[name])}
    cases = {"Defaults": (defaults(), general)}
    for key in keys_of(task.options_type):
        for choice in key.choices if not key.default.startswith("[") else ():
            if (case := (defaults(**{key.name: choice}), defaults())) not in cases.values():
                cases[f"With `{key.name}: {choice}`"] = case
    return {
        title: changed
        for title, (own, usual) in cases.items()
        if (changed := {name: value for name, value in own.items() if value != usual[name]})
    }


def source_lines(kind):
    """Sources share most keys, and a key that only says where a role's files are needs no row."""
    sections = [keys_of(section) for section in sections_in(task_class(kind).source_type)]
    forms = " or ".join(dict.fromkeys(f"`{{{', '.join(key.name for key in keys)}}}`" for keys in sections))
    yield from (f"**Data.** {task_class(kind).layout} The keys of a mapping are {forms}.", "")
    keys = {
        key.name: key for keys in sections for key in keys if not key.description.startswith("The pattern")
    }
    keys.pop("list", None)
    yield from table(keys.values()) if keys else ()


def lines():
    defaults = {kind: own_defaults(kind) for kind in KINDS}
    overruled = [name.split(".") for own in defaults.values() for case in own.values() for name in case]
    yield from (
        "",
        "## Every kind",
        "",
        "† Some kinds have a default of their own, which their section gives.",
        "",
    )
    yield from table(key for key in keys_of(Spec) if not key.inner)
    for name, section in SECTIONS.items():
        yield from section_lines(f"`{name}`", section, [key for within, key in overruled if within == name])
    for kind in KINDS:
        task = task_class(kind)
        yield from (f"## `kind: {kind}`", "")
        for title, changed in defaults[kind].items():
            yield from (f"{title}: {', '.join(f'`{name}: {value}`' for name, value in changed.items())}.", "")
        yield from source_lines(kind)
        yield from section_lines(f"`model` ({kind})", task.options_type)
        if task.synthetic:
            yield from section_lines(f"`data.synthetic` ({kind})", task.synthetic[0])


def expected_page():
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines())


if __name__ == "__main__":
    PAGE.write_text(expected_page(), "utf-8")
