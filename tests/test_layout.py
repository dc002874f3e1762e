"""What keeps the package's structure readable, beyond the layers that import-linter checks."""

import ast
import graphlib
import importlib
from pathlib import Path

import grimp
import pytest

import nnapy

SOURCES = Path(nnapy.__file__).parent
LAZY = [path for path in SOURCES.rglob("__init__.py") if "exporter(" in path.read_text()]


def test_no_files_import_each_other_in_a_circle():
    """Late imports count, and so do those for the type checker."""
    imports = grimp.build_graph("nnapy", cache_dir=None)
    needs = {module: imports.find_modules_directly_imported_by(module) for module in imports.modules}
    graphlib.TopologicalSorter(needs).prepare()


@pytest.mark.parametrize("path", LAZY, ids=lambda path: path.parent.name)
def test_lazy_exports_are_those_that_the_type_checker_sees(path):
    package = importlib.import_module(".".join(path.parent.relative_to(SOURCES.parent).parts))
    (branch,) = (node for node in ast.parse(path.read_text()).body if isinstance(node, ast.If))
    declared = {}
    exec(compile(ast.Module(branch.body, []), path, "exec"), {}, declared)
    ours = {name: value for name, value in declared.items() if value.__module__.startswith("nnapy")}
    assert ours == {name: getattr(package, name) for name in package.__all__}
