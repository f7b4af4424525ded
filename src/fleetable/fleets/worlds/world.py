"""The base of every world."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from fleetable.fleets.worlds.seat import Policy
from fleetable.fleets.worlds.stage import Stage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Figures = Mapping[str, float | Sequence[tuple[float, float]] | None]
Results = Mapping[str, Mapping[str, list[Any]]]
"""For each arm and each figure, the values of the trials that have one."""


@dataclass_transform(kw_only_default=True)
class World:
    """A simulated setting, made anew for each trial. Its annotated fields are its options, set beside `world:`.

    It must do the same on every run, so all chance comes from `stage.random`.
    """

    policies: ClassVar[Mapping[str, Policy]] = {}
    """Scripted ways to play, by the names that `seats:` can give them."""

    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True, eq=False)(cls)

    def cast(self) -> list[str]:
        """Return the names of its seats."""
        raise NotImplementedError

    async def play(self, stage: Stage) -> str:
        """Draw the scenario, brief the seats and run the rounds. Returns what happened, as the trial's output."""
        raise NotImplementedError

    def measure(self) -> Figures:
        """Return its figures, also if a limit ended the play early. None is no value, and a curve is named `y/x`."""
        raise NotImplementedError

    def plot(self, figure: "Figure", arms: Results) -> None:
        """Draw the report's plot of this world, if it has one."""
