"""A judge's settings, and the pin that ties a calibration to them."""

from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.prompts import prompt, prompt_version
from fleetable.core.settings import Settings, TextFile, at_key, text_or
from fleetable.core.templates import columns, is_template
from fleetable.models.settings import ModelSettings

MAX_PANEL = 15
_NOT_PINNED = ("price", "timeout", "stream", "cache", "headers")
"""The settings of a model that can't change its verdict."""
_CONFLICTS = {
    "together": ("pairwise", "screen", "scale", "prompt"),
    "scale": ("pairwise", "screen"),
    "prompt": ("screen",),
}


def _rubric(value: Any) -> Any:
    if isinstance(value, TextFile):
        return value
    if isinstance(value, dict) and list(value) == ["file"]:
        return TextFile.model_validate(value)
    criteria = {str(n): text for n, text in enumerate(value, 1)} if isinstance(value, list) else value
    texts = list(criteria.values()) if isinstance(criteria, dict) else [criteria]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise ValueError("should be text, {file: rubric.md}, or several criteria as `name: text` lines.")
    return criteria


class JudgeSettings(Settings):
    rubric: Annotated[str | TextFile | dict[str, str], BeforeValidator(_rubric)] = ""
    """The judge goes by this text, or by several criteria as `name: text` lines. Each is a template over the item. The
    word `research` picks a ready rubric for reports."""
    prompt: Annotated[str | TextFile, BeforeValidator(partial(text_or, TextFile))] = ""
    """This is sent in place of the built-in prompt. It is a template over the item, `input`, `target`, `output` and
    `rubric`."""
    model: ModelSettings
    """This model gives the verdicts."""
    panel: list[ModelSettings] = Field(default=[], max_length=MAX_PANEL)
    """These models judge beside `model`. Without a `model`, the first of them takes its place."""
    read: Literal["answer", "transcript", "calls"] = "answer"
    """The judge is shown the answer, the whole transcript, or with `calls` the answer and every agent's tool calls."""
    rating_scale: tuple[float, float] | None = Field(default=None, alias="scale")
    """The judge gives a rating between these two numbers. Without them, it passes or fails."""
    together: bool = False
    """With `true`, one call judges all criteria."""
    pairwise: bool = False
    """With `true`, each answer is set against the baseline's in both orders, and scores 1 for a win, 0.5 for a tie and
    0 for a loss."""
    screen: bool = False
    """With `true`, the judge is first asked for one word, and for reasons only if that is not a pass."""
    max_chars: int = Field(default=200_000, ge=1000)
    """A text that has more characters than this loses its middle before the judge sees it."""

    @model_validator(mode="before")
    @classmethod
    def _ready_rubric(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("rubric") != "research":
            return data
        criteria = dict(line.split(": ", 1) for line in prompt("judge/research").splitlines())
        together = not any(data.get(key) for key in ("pairwise", "scale", "prompt"))
        return {"read": "calls", "together": together} | data | {"rubric": criteria}

    @model_validator(mode="before")
    @classmethod
    def _first_of_the_panel(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if isinstance(data.get("model"), list):
            raise at_key("model", "takes one model. For several judges, write `panel:` in its place.")
        panel = data.get("panel")
        if data.get("model") is None and isinstance(panel, list) and panel:
            return data | {"model": panel[0], "panel": panel[1:]}
        return data

    @model_validator(mode="after")
    def _settings_fit_together(self) -> Self:
        given = self.plain()
        if not self.rubric and not self.prompt and self.needs_rubric:
            raise at_key("rubric", "is required, unless the judge has a `prompt` of its own. Add it.")
        if self.together and not isinstance(self.rubric, dict):
            raise at_key("together", "needs several criteria, as `name: text` lines under `rubric`.")
        for key, others in _CONFLICTS.items():
            for other in others:
                if given.get(key) and getattr(self, "rating_scale" if other == "scale" else other):
                    raise at_key(key, f"can't be combined with `{other}`. Remove one of them.")
        if self.rating_scale and self.rating_scale[0] >= self.rating_scale[1]:
            raise at_key("scale", "should be [lowest, highest].")
        return self

    @property
    def needs_rubric(self) -> bool:
        return True

    @property
    def models(self) -> list[ModelSettings]:
        return [self.model, *self.panel]

    @property
    def passes_or_fails(self) -> bool:
        """Whether every verdict is 0 or 1, so that the mean is a pass rate."""
        can_split = len(self.models) % 2 == 0
        return not (self.pairwise or self.rating_scale or isinstance(self.rubric, dict) or can_split)

    def criteria(self, folder: Folder) -> dict[str, str]:
        """Give each criterion's text by its name. A lone rubric has the empty name."""
        return self.rubric if isinstance(self.rubric, dict) else {"": _text(self.rubric, folder)}

    def own_prompt(self, folder: Folder) -> str:
        return _text(self.prompt, folder)

    def fills_rubric(self, folder: Folder) -> bool:
        """Whether the rubric is filled in from the item. A judge of prompt version 1 sends it as it stands."""
        is_version_1 = prompt_version() == 1 and not (self.prompt or self.rating_scale or self.panel)
        return not is_version_1 and any(map(is_template, self.criteria(folder).values()))

    def reads_item(self, folder: Folder) -> bool:
        """Whether the judge may be shown some of the item's columns."""
        return bool(self.prompt) or self.fills_rubric(folder)

    def check_templates(self, folder: Folder) -> None:
        """Refuse a broken template, and a prompt that would hide the output or the rubric from the judge."""
        rubrics = self.criteria(folder).values() if self.fills_rubric(folder) else ()
        own_prompt = self.own_prompt(folder)
        try:
            named = columns(own_prompt)
            for rubric in rubrics:
                columns(rubric)
        except ValueError as error:
            remedy = "To keep braces as they are, put them between {% raw %} and {% endraw %}."
            raise InputError(f"The judge's rubric or prompt is a {str(error).rstrip('.')}. {remedy}") from None
        needed = ["output_a", "output_b"] if self.pairwise else ["output"]
        if self.rubric:
            needed.append("rubric")
        for name in needed:
            if self.prompt and name not in named:
                raise InputError(f"The judge's `prompt` never shows `{{{{ {name} }}}}`. Add that where it belongs.")

    def pin(self, folder: Folder) -> str:
        """Digest all that a calibration depends on, apart from the model name that the server reports."""
        models = [
            {key: value for key, value in model.identity().items() if key not in _NOT_PINNED} for model in self.models
        ]
        # A setting counts only where it is used, so a judge that doesn't use it keeps the pin that it always had.
        further = {
            "panel": models[1:],
            "scale": self.rating_scale,
            "prompt": self.own_prompt(folder),
            "filled": self.fills_rubric(folder),
        }
        used = [{key: value} for key, value in further.items() if value]
        return digest(models[0], self.criteria(folder), self._wording(), self.read, self.max_chars, *used)

    def _wording(self) -> str:
        if self.prompt:
            return prompt("judge/ending", values="")
        names = ["scale" if self.rating_scale else "pairwise" if self.pairwise else "verdict"]
        if self.screen:
            names.append("screen")
        if self.together:
            names.append("together")
        return "".join(prompt(f"judge/{name}", rubric="", case="", low="", high="") for name in names)


def _text(text: str | TextFile, folder: Folder) -> str:
    return text if isinstance(text, str) else folder.text(text.file)
