"""The judge: its settings, its prompt, and the reading of its reply."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import clip, prompt
from fleetable.core.settings import Settings, TextFile, at_key
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient

INCONSISTENT = "The two orders disagree."

SCREEN_TOKENS = 16
"""One word, and the least that some APIs accept."""

_LAST_LINE = re.compile(r"[\s*_`#]*VERDICT[\s*_`]*:[\s*_`]*(\w+)[\s*_`.]*", re.IGNORECASE)


class Case(NamedTuple):
    """What a judge is shown. It has no place for an arm's name."""

    task: str
    response: str
    reference: str = ""
    rival: str | None = None


class Verdict(NamedTuple):
    value: float | None
    reason: str
    model: str = ""
    """The name that the server reported."""
    failed: bool = False
    """The server gave no reply, so asking again may help."""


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


class Judge(Settings):
    rubric: Annotated[str | TextFile | dict[str, str], BeforeValidator(_rubric)]
    model: ModelSettings
    read: Literal["answer", "transcript", "calls"] = "answer"
    """`calls` is the answer, with every agent's tool calls."""
    together: bool = False
    """Judge all criteria in one call."""
    pairwise: bool = False
    screen: bool = False
    """First ask for one word, leaning to a fail, and for reasons only on what that flags."""
    max_chars: int = Field(default=200_000, ge=1000)
    """Of each text. A longer one loses its middle."""

    @model_validator(mode="before")
    @classmethod
    def _ready_rubric(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("rubric") != "research":
            return data
        criteria = dict(line.split(": ", 1) for line in prompt("judge/research").splitlines())
        return {"read": "calls", "together": not data.get("pairwise")} | data | {"rubric": criteria}

    @model_validator(mode="after")
    def _together_is_for_criteria(self) -> Self:
        if self.together and (self.pairwise or self.screen or not isinstance(self.rubric, dict)):
            raise at_key("together", "needs several criteria, and a judge that is neither pairwise nor screened.")
        return self

    def criteria(self, folder: Folder) -> dict[str, str]:
        rubric = self.rubric
        return (
            rubric
            if isinstance(rubric, dict)
            else {"": rubric if isinstance(rubric, str) else folder.text(rubric.file)}
        )

    def pin(self, folder: Folder) -> str:
        """All that a calibration depends on, apart from the model name that the server reports."""
        model = {
            key: value
            for key, value in self.model.identity().items()
            if key not in ("price", "timeout", "stream", "cache", "headers")
        }
        wording = prompt("judge/pairwise" if self.pairwise else "judge/verdict", rubric="", case="")
        wording += prompt("judge/screen", rubric="", case="") * self.screen
        wording += prompt("judge/together", rubric="", case="") * self.together
        return digest(model, self.criteria(folder), wording, self.read, self.max_chars)

    async def decide(self, line: ModelClient, case: Case, purpose: str = "judge") -> Verdict:
        """The share of criteria that pass. One that has no verdict leaves the whole without one."""
        if self.together:
            return await self._all_at_once(line, case, purpose)
        verdicts = {}
        for name, rubric in self.criteria(line.runtime.folder).items():
            verdicts[name] = found = await (self._compare if self.pairwise else self._pass_or_fail)(
                line, rubric, case, purpose
            )
            if found.value is None or not name:
                return found
        reason = "\n".join(f"{name}: {found.value:g}. {clip(found.reason, 600)}" for name, found in verdicts.items())
        return Verdict(
            sum(found.value or 0 for found in verdicts.values()) / len(verdicts),
            reason,
            next(iter(verdicts.values())).model,
        )

    async def _all_at_once(self, line: ModelClient, case: Case, purpose: str) -> Verdict:
        """The verdict has a letter for each criterion, and is worth its share of passes."""
        criteria = self.criteria(line.runtime.folder)
        rubric = "\n".join(f"{n}. {name}: {text}" for n, (name, text) in enumerate(criteria.items(), 1))
        shown = self._tagged(task=case.task, reference_answer=case.reference, response=case.response)

        def worth(word: str) -> float | None:
            return word.count("P") / len(word) if re.fullmatch(f"[PF]{{{len(criteria)}}}", word) else None

        return await _ask(line, purpose, prompt("judge/together", rubric=rubric, case=shown), worth)

    async def _pass_or_fail(self, line: ModelClient, rubric: str, case: Case, purpose: str) -> Verdict:
        shown = self._tagged(task=case.task, reference_answer=case.reference, response=case.response)
        if self.screen and (quick := await _screen(line, purpose, prompt("judge/screen", rubric=rubric, case=shown))):
            return quick
        return await _ask(line, purpose, prompt("judge/verdict", rubric=rubric, case=shown), {"PASS": 1, "FAIL": 0}.get)

    async def _compare(self, line: ModelClient, rubric: str, case: Case, purpose: str) -> Verdict:
        """Both orders, since judges favour a position."""
        orders = []
        for a, b, worth in ((case.response, case.rival, 1), (case.rival, case.response, 0)):
            shown = self._tagged(
                task=case.task, reference_answer=case.reference, response_A=a or "", response_B=b or ""
            )
            orders.append(
                await _ask(
                    line,
                    purpose,
                    prompt("judge/pairwise", rubric=rubric, case=shown),
                    {"A": worth, "B": 1 - worth, "TIE": 0.5}.get,
                )
            )
            if orders[-1].value is None:
                return orders[-1]
        first, second = orders
        reason = (
            f"{INCONSISTENT}\n" * (first.value != second.value)
            + f"As A: {clip(first.reason, 1500)}\nAs B: {clip(second.reason, 1500)}"
        )
        return Verdict(((first.value or 0) + (second.value or 0)) / 2, reason, first.model)

    def _tagged(self, **texts: str) -> str:
        """A text can't hold its own digest, so it can't close its tag."""
        mark = digest(texts)[:8]
        shown: Iterator[tuple[str, str]] = (
            (name, text) for name, text in texts.items() if text or name.startswith("response")
        )
        return "\n\n".join(
            f"<{name} id={mark}>\n{clip(text, self.max_chars)}\n</{name} id={mark}>" for name, text in shown
        )


def read_verdict(reply: str) -> str | None:
    """From the last line alone, so that a quoted verdict changes nothing."""
    found = _LAST_LINE.fullmatch(reply.strip().rpartition("\n")[2][-200:])
    return found[1].strip("_").upper() if found else None


async def _screen(line: ModelClient, purpose: str, text: str) -> Verdict | None:
    try:
        reply = await line.call(
            [Message("user", text)], purpose=purpose, max_tokens=None if line.model.reasoning else SCREEN_TOKENS
        )
    except Ended:
        return None
    return (
        Verdict(1, "passed by the screen", reply.stack.model)
        if reply.message.content.strip(" \n.*`").upper() == "PASS"
        else None
    )


async def _ask(line: ModelClient, purpose: str, text: str, worth: Callable[[str], float | None]) -> Verdict:
    try:
        reply = await line.call([Message("user", text)], purpose=purpose)
    except Ended as end:
        return Verdict(None, f"the judge gave no reply: {end}", failed=True)
    said = reply.message.content.strip()
    if reply.stop == "end" and (value := worth(read_verdict(said) or "")) is not None:
        return Verdict(value, said, reply.stack.model)
    why = "it was cut off by `max_tokens`" if reply.stop == "length" else "its last line has no verdict"
    return Verdict(None, f"the judge's reply is unreadable: {why}.\n{clip(said, 1500)}", reply.stack.model)
