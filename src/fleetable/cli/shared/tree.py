"""A live tree shows one trial's agents and what each has spent."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.text import Text
from rich.tree import Tree

from fleetable.agent.trial import TrialState
from fleetable.cli.shared import output
from fleetable.cli.shared.progress import LOG_SECONDS
from fleetable.report.numbers import counted, money
from fleetable.study.run.runner import Progress

MAX_SHOWN = 24


@contextmanager
def showing_tree() -> Iterator[Callable[[Progress], None]]:
    console = output.console(errors=True)
    logged = time.monotonic()
    logged_calls = 0
    trial: TrialState | None = None

    def watch(progress: Progress) -> None:
        nonlocal trial, logged, logged_calls
        trial = next(iter(progress.live.values()), trial)
        if trial:
            tree = _tree(trial)
            live.update(tree, refresh=console.is_terminal)
            if (
                not console.is_terminal
                and trial.tally.spend.calls > logged_calls
                and time.monotonic() - logged > LOG_SECONDS
            ):
                logged = time.monotonic()
                logged_calls = trial.tally.spend.calls
                console.print(tree.label)

    live = Live(console=console, auto_refresh=False, redirect_stdout=False)
    try:
        with live:  # the last tree stays, in a log too
            yield watch
    finally:
        if trial and not console.is_terminal:
            console.line()


def _tree(trial: TrialState) -> Tree:
    tally = trial.tally
    spent = {name: tokens for name, tokens in tally.by_agent.items() if "#" not in name}
    cost = "price unknown" if tally.spend.usd is None else money(tally.spend.usd)
    counts = counted(len(spent), "agent"), counted(tally.spend.calls, "call"), counted(tally.tokens, "token")
    root = Tree(Text(", ".join([*counts, cost]), "bold"))
    nodes = {"": root}
    for name in list(spent)[:MAX_SHOWN]:
        parent, _, own = name.rpartition("/")
        nodes[name] = nodes.get(parent, root).add(Text(f"{own}  ").append(f"{spent[name]:,} tokens", "dim"))
    if len(spent) > MAX_SHOWN:
        root.add(Text(f"and {len(spent) - MAX_SHOWN:,} more", "dim"))
    return root
