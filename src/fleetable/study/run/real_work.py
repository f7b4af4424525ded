"""A one-off job, such as `research` or `swarm`, runs as a study. But it is real work, and nothing is compared."""

from fleetable.study.spec.settings import StudySettings

TASK_FILE = "task.jsonl"
SCORER = "answered"


def is_real_work(settings: StudySettings) -> bool:
    """Whether these are the settings that a one-off job wrote. Its fleet then goes on after it has lost an agent."""
    return settings.dataset.path == TASK_FILE and [scorer.label for scorer in settings.scorers] == [SCORER]
