"""The choice among the kinds of `task`."""

from typing import Any

from fleetable.fleets.benchmark import Benchmark
from fleetable.fleets.harbor.settings import HarborTasks
from fleetable.fleets.inspect_tasks.settings import InspectTask


def choose_benchmark(value: Any) -> Benchmark:
    if isinstance(value, Benchmark):
        return value
    if isinstance(value, dict) and "harbor" in value:
        return HarborTasks.model_validate(value)
    if isinstance(value, dict) and "inspect" in value:
        return InspectTask.model_validate(value)
    raise ValueError("should name a benchmark, as in `{inspect: inspect_evals/gsm8k}` or `{harbor: tasks}`.")
