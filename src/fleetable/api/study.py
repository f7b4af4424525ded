"""The Python interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleetable.core.tasks import run_blocking
from fleetable.core.threads import call
from fleetable.report.comparison import compare, comparison_of
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.records import Comparison
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.design import Design

if TYPE_CHECKING:
    from fleetable.study.run.reward import Reward


class Study:
    """A study's folder. Each method reads the files afresh, so an edit in a notebook takes effect."""

    def __init__(self, path: str | Path) -> None:
        self.path = Design.load(Path(path), [CONTROL]).file.path.absolute()

    @classmethod
    def load(cls, path: str | Path) -> "Study":
        return cls(path)

    def run(self, *arms: str, retry: bool = False, sequential: bool = False) -> Comparison:
        """Run what is missing of these arms and the control, or of all arms. Raises `Stopped` if it must stop early."""
        return run_blocking(self.arun(*arms, retry=retry, sequential=sequential))

    async def arun(self, *arms: str, retry: bool = False, sequential: bool = False) -> Comparison:
        from fleetable.report.study import update_report
        from fleetable.study.run.runner import RunOptions, run

        design = Design.load(self.path, arms)
        await run(design, design.select(arms), RunOptions(retry=retry, sequential=sequential))
        evidence = await call(Evidence, design)
        comparison = await call(comparison_of, evidence)
        await call(update_report, evidence, comparison)
        return comparison

    def compare(self, *, by: str | None = None, k: int | Sequence[int] = ()) -> Comparison:
        """What `compare --json` prints. `k` chooses the tries of pass@k."""
        return compare(Design.load(self.path), by, [k] if isinstance(k, int) else k)

    def trials(self, *, messages: bool = False) -> list[dict[str, Any]]:
        """What `export` prints, a dictionary for each trial."""
        from fleetable.study.io.export import trial_lines

        return [dict(row) for row in trial_lines(Design.load(self.path), messages=messages)]

    def reward(self, scorer: str | None = None) -> "Reward":
        """A scorer, by default the metric, as a reward function for TRL. Its `dataset()` gives the prompts."""
        from fleetable.study.run.reward import Reward

        return Reward(Design.load(self.path, [CONTROL]), scorer)

    def freeze(self, *, upgrade: bool = False) -> dict[str, Any]:
        """Accept changed inputs as a new version. With `upgrade`, also move to the latest prompts and built-in tools."""
        from fleetable.study.run.freeze import freeze

        return freeze(self.path, upgrade=upgrade)
