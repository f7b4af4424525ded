"""What an arm reaches outside itself. An arm that a model wrote may reach only what a person's arm already does.

Being within `vary` is not enough: `system: {file: items.jsonl}` would show the holdout, a `base_url` would be sent the
key, a price of 0 would lift the budget, and `{{ answer }}` in a prompt would win every comparison.
"""

import json
import re
from collections.abc import Iterator

from fleetable.agent.settings import Limits
from fleetable.agent.tools.builtin import BUILTIN
from fleetable.agent.tools.source import Named, ToolSource
from fleetable.core.items import fold
from fleetable.core.plugin import Plugin
from fleetable.core.settings import Settings, TextFile
from fleetable.core.templates import columns, is_template
from fleetable.fleets.followups import SimulatedUser
from fleetable.knowledge.settings import KnowledgeSettings
from fleetable.models.settings import ModelSettings, Price
from fleetable.sandbox.settings import SandboxSettings
from fleetable.study.spec.data.settings import DatasetSettings
from fleetable.study.spec.settings import StudySettings

_ACCOUNTED_FOR = (StudySettings, DatasetSettings, Limits, Price, SimulatedUser, TextFile)


def reach(settings: StudySettings) -> set[str]:
    """All that these settings reach, each as a phrase for an error message."""
    trial = settings.model_copy(update={"scorers": []})
    found = {f"the file `{name.removeprefix('?')}`" for name in trial.files()}
    found |= {phrase for part in trial.parts() for phrase in _of_part(part)}
    return found | set(_of_items(trial)) | {f"the policy `{settings.policy}`", f"the principal `{settings.principal}`"}


def _of_part(part: Settings) -> Iterator[str]:
    if isinstance(part, ModelSettings):
        yield f"the server {part.vendor}/ {_as_json(part, 'base_url', 'api_key_env', 'headers', 'extra_body')}"
        if part.price or part.vendor == "local":
            yield f"the model {_as_json(part, 'name', 'price')}"
    elif isinstance(part, SandboxSettings):
        yield f"the sandbox {_as_json(part, 'kind', 'image', 'network', 'mounts', 'options')}"
    elif isinstance(part, KnowledgeSettings) and part.live:
        yield f"the live base {part.path}"
    elif isinstance(part, ToolSource):
        if not (isinstance(part, Named) and part.name in BUILTIN):
            yield f"the tool {json.dumps(part.plain(), sort_keys=True)}"
    elif not isinstance(part, _ACCOUNTED_FOR) and not (isinstance(part, Plugin) and part.is_self_contained):
        # Of any other section, only the numbers are free: a word could be a path, a program or a switch.
        words = [key for key, value in part.plain().items() if type(value) not in (int, float)]
        yield f"the settings {_as_json(part, *words)}"


def _as_json(part: Settings, *keys: str) -> str:
    return json.dumps({key: value for key, value in part.plain().items() if key in keys}, sort_keys=True)


def _of_items(settings: StudySettings) -> Iterator[str]:
    shown = settings.dataset.model_copy(update={"id": None, "cluster": None, "target": None})
    templates = [text for part in settings.parts() if part is not settings.dataset for text in part.templates()]
    templates += [text for text in (shown.input, *settings.followups) if isinstance(text, str)]
    for column in (*shown.columns(), *(name for text in templates for name in columns(text))):
        yield f"the column `{fold(column)}`"
    for text in filter(is_template, templates):
        if "item_" in columns(re.sub(r"\bitem\b", "item_", text)):  # `columns` leaves out `item`, which is all of them
            yield f"the whole row in `{text}`"
