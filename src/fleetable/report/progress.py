"""A run's progress in words."""

from datetime import timedelta

from fleetable.report.numbers import money
from fleetable.study.run.progress import Progress


def describe_progress(progress: Progress, seconds: float) -> str:
    parts = [f"{progress.done:,}/{progress.total:,} {progress.unit}"]
    if progress.lost:
        parts.append(f"{progress.lost:,} lost")
    parts += [
        f"{progress.spent.tokens:,} tokens",
        "price unknown" if progress.spent.usd is None else money(progress.spent.usd),
    ]
    if 0 < progress.done < progress.total and seconds > 1:
        parts.append(f"{timedelta(seconds=round(seconds * (progress.total / progress.done - 1)))} left")
    return ", ".join(parts)
