import re
from pathlib import Path

import mrflearn

PAGE = (Path(__file__).parents[2] / "docs" / "python.md").read_text()


def test_the_example_runs_and_learns_to_smooth():
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    assert (names["solution"].labels == names["truth"]).mean() > 0.95
    assert names["result"].w.min() > 0


def test_every_public_name_loads_and_is_documented():
    for name in mrflearn.__all__:
        assert getattr(mrflearn, name) is not None
        assert re.search(f"`{name}[`(]", PAGE), name
