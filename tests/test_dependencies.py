"""A package that is only there because another one needs it can vanish with that one's next release."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "fleetable"


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def test_every_package_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {canonicalize_name(Requirement(line).name) for group in groups for line in group}
    providers = packages_distributions()
    templates_own = {path.stem for path in SOURCE.glob("templates/**/*.py")}

    undeclared = {}
    for path in SOURCE.rglob("*.py"):
        known = sys.stdlib_module_names | {"fleetable", "compression"}  # `compression` came with Python 3.14.
        if path.is_relative_to(SOURCE / "templates"):
            known |= templates_own
        for module in set(imported_by(path)) - known:
            if declared.isdisjoint(map(canonicalize_name, providers.get(module, [module]))):
                undeclared[module] = str(path.relative_to(SOURCE))
    assert undeclared == {}
