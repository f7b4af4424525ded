"""The caps on a folder's journal, for a command that spends there without running the study."""

from pathlib import Path

from fleetable.agent.settings import Limits
from fleetable.core.settings import Settings
from fleetable.core.yamlfile import read_yaml
from fleetable.journal.budget import UNLIMITED, Budget
from fleetable.study.spec.arms import validate


class _Capped(Settings):
    limits: Limits = Limits()


def budget_of_folder(root: Path) -> Budget:
    """The budget of the study in this folder, if it holds one. Only its `limits` are read."""
    for name in ("study.yaml", "study.yml"):
        if (root / name).is_file():
            file = read_yaml(root / name)
            return Budget.of(validate(_Capped, {"limits": file.data.get("limits")}, file).limits)
    return UNLIMITED
