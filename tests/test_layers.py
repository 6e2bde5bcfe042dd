"""Imports run one way, as docs/architecture.md draws them. Those in functions or only for types count too."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "mrflearn"
# From the top down. `inference.solve` reads a file, so it lies above the readers.
LAYERS = [
    "__main__",
    "cli",
    "estimators",
    "torch",
    "experiment",
    "tasks",
    "inference.solve",
    "io",
    "learning",
    "inference",
    "slaves",
    "graph",
    "energy",
    "potentials",
    "kernels",
    "runtime",
]


def _imported(path):
    """The dotted names that a file imports."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _holder(name, holders):
    """The longest of `holders` that is the name, or a package around it."""
    while name and name not in holders:
        name = name.rpartition(".")[0]
    return name


@pytest.fixture(scope="module")
def imports():
    """Each module of the package, and those of it that it imports, without the prefix `mrflearn`."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"
    }
    own = "mrflearn."
    return {
        module: {_holder(name.removeprefix(own), paths) for name in _imported(path) if name.startswith(own)}
        - {""}
        for module, path in paths.items()
    }


def test_imports_point_down(imports):
    assert [module for module in imports if not _holder(module, LAYERS)] == []
    depth = {module: LAYERS.index(_holder(module, LAYERS)) for module in imports}
    assert [
        (module, other) for module in imports for other in imports[module] if depth[other] < depth[module]
    ] == []


def test_no_modules_import_each_other(imports):
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(imports)
