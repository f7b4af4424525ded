"""What a trial may take from its baseline's trial on the same item and epoch."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable

from fleetable.journal.order import Key, Order
from fleetable.journal.step_record import Step


class Sharing:
    """The baseline's model calls, and the order of its steps. A trial that only gives its replies has neither."""

    def __init__(self, steps: Iterable[Step] = (), ordered: Iterable[Step] = (), taken: Collection[Key] = ()) -> None:
        """`ordered` are those of the steps whose order matters, and `taken` is as for `Order`."""
        self.order = Order(ordered, taken)
        self._calls: defaultdict[tuple[str, str], deque[Step]] = defaultdict(deque)
        for step in sorted(steps, key=lambda step: step.seq):
            if step.is_model_call:
                self._calls[step.agent, step.kind].append(step)

    def next_call(self, agent: str, kind: str) -> Step | None:
        """Take the baseline's next call of this kind. Calls are counted, since other steps may have moved their keys."""
        calls = self._calls.get((agent, kind))
        return calls.popleft() if calls else None

    def part(self, agent: str, kind: str) -> None:
        """Note that an agent has made a call that the baseline didn't. It pays for all of that kind from now on."""
        self._calls.pop((agent, kind), None)
        self.order.give_up()
