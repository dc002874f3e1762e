"""What keeps the package's structure readable, beyond the layers that import-linter checks."""

import ast
import graphlib
import importlib
import itertools
from collections import Counter, defaultdict
from pathlib import Path

import grimp
import pytest

import nnapy

SOURCES = Path(nnapy.__file__).parent
LAZY = [path for path in SOURCES.rglob("__init__.py") if "exporter(" in path.read_text()]
MOST_FILES = 32
# Work goes through one package of each pair or the other, so the two may use one name for like things.
ALTERNATIVES = [["drivers/cpu/", "drivers/vulkan/"], ["runtime/model/", "tflite/"]]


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


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in SOURCES.rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_no_two_classes_on_one_path_share_a_name():
    homes = defaultdict(list)
    for path in SOURCES.rglob("*.py"):
        home = path.relative_to(SOURCES).as_posix()
        package = next(filter(home.startswith, itertools.chain(*ALTERNATIVES)), home)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(package)
    shared = {name: sorted(found) for name, found in homes.items() if len(found) > 1}
    assert {name: found for name, found in shared.items() if found not in ALTERNATIVES} == {}
