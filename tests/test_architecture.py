import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()


def test_each_file_that_the_architecture_page_names_exists():
    named = set(re.findall(r"`(\w+/[\w/]+\.py)`", PAGE))
    assert len(named) > 20
    assert [name for name in named if not (ROOT / "src/fleetable" / name).exists() and not (ROOT / name).exists()] == []


def test_the_page_shows_the_layers_that_are_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = [contract["layers"] for contract in contracts if contract["type"] == "layers"]
    shown = [line[:20].split() for line in PAGE.partition("## Layers")[2].split("```")[1].strip().splitlines()]
    assert shown == [layer.split(" | ") for layer in layers]
