"""A study, as Python code and notebooks use it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from fleetable.api import arguments
from fleetable.api.comparison import Comparison
from fleetable.api.forks import ForkOptions, planned_fork
from fleetable.api.progress import note, showing_progress
from fleetable.core.tasks import run_blocking
from fleetable.core.threads import call
from fleetable.report.comparison import compare, comparison_of
from fleetable.study.analysis.evidence import look_at
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.design import Design

if TYPE_CHECKING:
    import pandas

    from fleetable.apps.forks.results import ForkEstimate, ForkResult
    from fleetable.study.io.export import ExportRow
    from fleetable.study.run.estimate import Estimate
    from fleetable.study.run.reward import Reward
    from fleetable.study.run.status import Status

Items = Iterable[Any] | str | Path
Section = Mapping[str, Any]
Plugin = str | Callable[..., Any] | Section
"""A plug-in's name, a function or a class, or a section that has one of those as its `kind`."""


class Study:
    """A study's folder. Each method reads the files afresh, so an edit in a notebook takes effect."""

    def __init__(self, path: str | Path) -> None:
        self.path = Design.load(arguments.path("path", path), [CONTROL]).file.path.absolute()
        """The study's folder."""

    def __repr__(self) -> str:
        return f"Study({str(self.path.parent)!r})"

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Open the study in this folder."""
        return cls(path)

    @classmethod
    def create(
        cls,
        path: str | Path,
        *,
        items: Items | None = None,
        input: str | None = None,
        target: str | None = None,
        id: str | None = None,
        cluster: str | None = None,
        model: str | Section | None = None,
        arms: Mapping[str, Section] | None = None,
        scorers: Plugin | Sequence[Plugin] | None = None,
        tools: Sequence[Plugin] | None = None,
        fleet: Plugin | None = None,
        environment: Plugin | None = None,
        **settings: Any,
    ) -> Self:
        """Write an ordinary study folder, or bring it up to date. Recorded trials that still apply are kept.

        A function or a class may stand wherever study.yaml takes `file.py:name`. It is saved with what it uses.

        Args:
            items: Dictionaries, a data frame, a Hugging Face data set, or a table's path.
            input: The column that holds the prompt, or a template over columns.
            target: The column that holds the right answer.
            id: The column that names each item.
            cluster: The column that groups items which are not independent.
            arms: What each arm changes, by its name. The other arguments are the control.
            settings: Any other key of study.yaml, such as `question`, `system`, `epochs`, `limits` or `dataset`.
        """
        from fleetable.api.create import create

        named = {"input": input, "target": target, "id": id, "cluster": cluster, "model": model, "scorers": scorers}
        named |= {"tools": tools, "fleet": fleet, "environment": environment}
        given = {key: value for key, value in (named | settings).items() if value is not None}
        root = arguments.path("path", path)
        create(root, items, {} if arms is None else arms, given)
        return cls(root)

    def run(
        self,
        *arms: str,
        retry: bool = False,
        sequential: bool = False,
        race: bool = False,
        holdout: bool = False,
        otel: bool = False,
        ray: str | None = None,
    ) -> Comparison:
        """Run what is missing of these arms and the control, or of all arms. Raises `Stopped` if it must stop early.

        Args:
            retry: Run lost trials again, from their last good step.
            sequential: Drop each arm once its verdict is known.
            race: Find the best arm: drop each one once another has beaten it. The result's `best` names it.
            holdout: Use the held-out items. It counts as a look at them.
            otel: Send OpenTelemetry spans to your OTLP endpoint.
            ray: Run the trials on the Ray cluster at this address.
        """
        return run_blocking(
            self.arun(*arms, retry=retry, sequential=sequential, race=race, holdout=holdout, otel=otel, ray=ray)
        )

    async def arun(
        self,
        *arms: str,
        retry: bool = False,
        sequential: bool = False,
        race: bool = False,
        holdout: bool = False,
        otel: bool = False,
        ray: str | None = None,
    ) -> Comparison:
        """As `run`, on the caller's event loop."""
        from fleetable.report.study import update_report
        from fleetable.study.run.runner import RunOptions, run

        arguments.check_arm_names(arms)
        arguments.check("ray", ray, str | None, "a cluster's address")
        design = Design.load(self.path, arms, holdout=holdout)
        with showing_progress() as watch:
            options = RunOptions(retry=retry, sequential=sequential, race=race, otel=otel, ray=ray, watch=watch)
            await run(design, design.select(arms), options)
        evidence = await call(look_at, design)
        comparison = await call(comparison_of, evidence)
        if not holdout:
            await call(update_report, evidence, comparison)
        return Comparison.of(comparison)

    def estimate(self, *arms: str, holdout: bool = False) -> "Estimate":
        """What `run --dry-run --json` prints: the calls, the cost and the smallest detectable effect."""
        from fleetable.study.run.estimate import estimate

        arguments.check_arm_names(arms)
        design = Design.load(self.path, arms, holdout=holdout)
        return estimate(design, design.select(arms))

    def compare(
        self,
        *,
        by: str | None = None,
        k: int | Sequence[int] = (),
        holdout: bool = False,
        against: int | str | None = None,
        version: int | str | None = None,
    ) -> Comparison:
        """What `compare --json` prints.

        Args:
            by: Split into subgroups by this column or expression, or test the interaction of this key that arms vary.
            k: Give pass@k and pass^k for these numbers of tries.
            holdout: Use the held-out items. It counts as a look at them.
            against: Set each arm against its earlier self in this version: its number or id, or a git commit.
            version: With `against`, use this version in place of today's.
        """
        from fleetable.study.spec.earlier.versions import across_versions

        for name, value in {"against": against, "version": version}.items():
            arguments.check(name, value, int | str | None, "a version's number or id, or a git commit")
        arguments.check("by", by, str | None, "a column, an expression or a key")
        tries = arguments.whole_numbers("k", k)
        design = across_versions(Design.load(self.path, holdout=holdout), against, version)
        return Comparison.of(compare(design, by, tries))

    def fork(self, arm: str, item: str | int, **options: Unpack[ForkOptions]) -> "ForkResult":
        """What `fork --json` prints: a trial continued from a `turn`, or with `find=True` its decisive turn."""
        return run_blocking(self.afork(arm, item, **options))

    async def afork(self, arm: str, item: str | int, **options: Unpack[ForkOptions]) -> "ForkResult":
        """As `fork`, on the caller's event loop."""
        fork = planned_fork(self.path, arm, item, options)
        note(fork.estimate().summary)
        with showing_progress() as watch:
            return await fork.run(watch)

    def estimate_fork(self, arm: str, item: str | int, **options: Unpack[ForkOptions]) -> "ForkEstimate":
        """What `fork --dry-run --json` prints: the likely calls, tokens and cost."""
        return planned_fork(self.path, arm, item, options).estimate()

    def status(self) -> "Status":
        """What `status --json` prints: each arm's progress, and what was spent."""
        from fleetable.study.run.status import status

        return status(Design.load(self.path))

    def trials(self, *, messages: bool = False) -> list["ExportRow"]:
        """What `export` prints, a dictionary for each trial."""
        from fleetable.study.io.export import trial_lines

        return list(trial_lines(Design.load(self.path), messages=messages))

    def frame(self) -> "pandas.DataFrame":
        """A row for each trial, with its item's input, target and columns, its output, its scores and its cost."""
        from fleetable.study.io.frame import trial_frame

        return trial_frame(Design.load(self.path))

    def reward(self, scorer: str | None = None) -> "Reward":
        """A scorer, by default the metric, as a reward function for TRL. Its `dataset()` gives the prompts."""
        from fleetable.study.run.reward import Reward

        return Reward(Design.load(self.path, [CONTROL]), scorer)

    def freeze(self, *, upgrade: bool = False) -> "Status":
        """Accept changed inputs as a new version. With `upgrade`, also move to the latest prompts and built-in tools."""
        from fleetable.study.run.freeze import freeze

        return freeze(self.path, upgrade=upgrade)
