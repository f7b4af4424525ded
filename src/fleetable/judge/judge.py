"""The judge: what it is shown, and how its verdicts on one case become a value."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeVar

from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.images import Image
from fleetable.core.items import Row
from fleetable.core.messages import Message, illustrated
from fleetable.core.prompts import clip, prompt, prompt_version
from fleetable.core.templates import columns, render
from fleetable.judge.settings import JudgeSettings
from fleetable.models.calls import Request
from fleetable.runtime.ask import CUT_OFF, Answer, Question, ask
from fleetable.runtime.client import ModelClient
from fleetable.runtime.model_keys import recorded_keys, request_key
from fleetable.runtime.runtime import Runtime
from fleetable.runtime.verdicts import Checklist, OneOf, Rating, VerdictForm, verdict_question

T = TypeVar("T")

INCONSISTENT = "The two orders disagree."
"""Starts the stored reason of a pairwise score whose verdict changed with the order."""

_PASS_OR_FAIL = OneOf("PASS", "FAIL")
_WINNER = OneOf("A", "B", "TIE")
_SHARE_OF_A = {"A": 1.0, "B": 0.0, "TIE": 0.5}
_VERSION_1_SCREEN_TOKENS = 16
_ASKS_FOR_A_VERDICT = re.compile(r"verdict\W{0,4}:|\[\[", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    """What a judge is shown. It has no place for an arm's name."""

    task: str
    response: str
    reference: str = ""
    rival: str | None = None
    item: Row = field(default_factory=Row)
    """Fills the templates. The judge sees only the columns that they name."""
    images: tuple[Image, ...] = ()
    """The judge is shown each of these where the texts have its marker."""


@dataclass(frozen=True)
class Verdict:
    value: float | None
    reason: str
    model: str = ""
    """The model's name as the server reported it."""
    failed: bool = False
    """Whether the server gave no reply, so that asking again may help."""
    consistent: bool = True
    """Whether a pairwise judge said the same in both orders."""
    criteria: Mapping[str, float] = field(default_factory=dict)
    """The value of each criterion, if there are several."""
    turn: int | None = None
    """The number of the turn that a detector points to."""

    @classmethod
    def missing(cls, answer: Answer[Any]) -> "Verdict":
        """Say why an ask gave no verdict."""
        if answer.failed:
            return cls(None, f"the judge gave no reply: {answer.problem}", failed=True)
        is_cut_off = answer.ending and answer.ending.outcome == "truncated"
        problem = CUT_OFF if is_cut_off else answer.problem
        reason = f"the judge's reply is unreadable: {problem}.\n{clip(answer.text.strip(), 1500)}"
        return cls(None, reason, answer.model)


class Judge(JudgeSettings):
    async def decide(self, client: ModelClient, case: Case, purpose: str = "judge", *, retry: bool = False) -> Verdict:
        """Judge one case. If one criterion or one member of a panel has no verdict, the whole has none.

        With `retry`, replies that the journal holds and that can't be read are asked for anew.
        """
        verdicts = []
        for model in self.models:
            verdict = await _Judging(self, replace(client, model=model), case, purpose, retry).all_criteria()
            if verdict.value is None or not self.panel:
                return verdict
            verdicts.append(verdict)
        return self._of_the_panel(verdicts)

    def key_of(self, case: Case, runtime: Runtime, is_recorded: Callable[[str], bool]) -> str:
        """Digest all that decides the calls on a case, to name them in the journal.

        A key that was made with the model's price or timeout in it is still used, if it `is_recorded`.
        """
        folder = runtime.folder
        shown: list[object] = [case.task, case.response, case.reference, case.rival]
        if self.reads_item(folder):
            shown.append(self._filled_templates(case, folder))
        pin, panel = self.pin(folder), [request_key(runtime, model) for model in self.panel]
        usual, *earlier = [digest(pin, key, shown, *panel) for key in recorded_keys(runtime, self.model)]
        return next(filter(is_recorded, earlier), usual)

    def rubrics(self, case: Case, folder: Folder) -> dict[str, str]:
        """Give each criterion's text as the judge reads it for this case."""
        criteria = self.criteria(folder)
        if not self.fills_rubric(folder):
            return criteria
        return {name: render(text, case.item) for name, text in criteria.items()}

    def check_row(self, row: Row, folder: Folder) -> None:
        """Raise `InputError` if this item can't fill the templates."""
        self._filled_templates(Case("", "", item=row), folder)

    def _filled_templates(self, case: Case, folder: Folder) -> list[str]:
        """Fill the rubrics, or the user's own prompt around each."""
        rubrics = self.rubrics(case, folder).values()
        return [self.filled_prompt(case, rubric, folder) if self.prompt else rubric for rubric in rubrics]

    def filled_prompt(self, case: Case, rubric: str, folder: Folder) -> str:
        texts = {"input": case.task, "target": case.reference}
        if self.pairwise:
            texts |= {"output_a": case.response, "output_b": case.rival or ""}
        else:
            texts["output"] = case.response
        clipped = {name: clip(text, self.max_chars) for name, text in texts.items()}
        own_prompt = self.own_prompt(folder)
        values = {**clipped, "rubric": rubric, "item": case.item}
        cells = {name: case.item.get(name, ...) for name in columns(own_prompt) - values.keys()}
        if ... in cells.values():  # the error then lists the columns
            cells = dict(case.item)
        return render(own_prompt, Row(cells | values))

    def tagged(self, case: Case, **responses: str) -> str:
        """Put each text between tags. A text can't hold its own digest, so it can't close its tag."""
        texts = {"task": case.task, "reference_answer": case.reference, **responses}
        mark = digest(texts)[:8]
        return "\n\n".join(
            f"<{name} id={mark}>\n{clip(text, self.max_chars)}\n</{name} id={mark}>"
            for name, text in texts.items()
            if text or name in responses
        )

    def _of_the_panel(self, verdicts: list[Verdict]) -> Verdict:
        """A panel votes on each pass or fail, and averages ratings and preferences."""
        combine = fmean if self.pairwise or self.rating_scale else _majority
        criteria = {name: combine([one.criteria[name] for one in verdicts]) for name in verdicts[0].criteria}
        value = fmean(criteria.values()) if criteria else combine([one.value or 0 for one in verdicts])
        names = [model.name for model in self.models]
        summary = _summary(list(zip(names, verdicts, strict=True)))
        return replace(summary, value=value, criteria=criteria, model=" + ".join(one.model for one in verdicts))


@dataclass(frozen=True)
class _Judging:
    """One model at work on one case."""

    judge: Judge
    client: ModelClient
    case: Case
    purpose: str
    retry: bool

    async def all_criteria(self) -> Verdict:
        rubrics = self.judge.rubrics(self.case, self.client.runtime.folder)
        if self.judge.together:
            return await self._check_together(rubrics)
        verdicts = {}
        for name, rubric in rubrics.items():
            verdict = await self._one_criterion(rubric)
            if verdict.value is None or not name:
                return verdict
            verdicts[name] = verdict
        criteria = {name: verdict.value or 0 for name, verdict in verdicts.items()}
        return replace(_summary(list(verdicts.items())), criteria=criteria)

    async def _one_criterion(self, rubric: str) -> Verdict:
        if self.judge.pairwise:
            return await self._compare(rubric)
        if self.judge.rating_scale:
            return await self._rate(rubric, *self.judge.rating_scale)
        if self.judge.screen and (passed := await self._screen(rubric)):
            return passed
        answer = await self._ask("verdict", rubric, self.case, _PASS_OR_FAIL)
        if answer.value is None:
            return Verdict.missing(answer)
        return Verdict(float(answer.value == "PASS"), answer.text.strip(), answer.model)

    async def _rate(self, rubric: str, low: float, high: float) -> Verdict:
        answer = await self._ask("scale", rubric, self.case, Rating(low, high), low=f"{low:g}", high=f"{high:g}")
        if answer.value is None:
            return Verdict.missing(answer)
        return Verdict(answer.value, answer.text.strip(), answer.model)

    async def _check_together(self, rubrics: dict[str, str]) -> Verdict:
        listed = "\n".join(f"{number}. {name}: {text}" for number, (name, text) in enumerate(rubrics.items(), 1))
        answer = await self._ask("together", listed, self.case, Checklist(len(rubrics)))
        if answer.value is None:
            return Verdict.missing(answer)
        criteria = dict(zip(rubrics, map(float, answer.value), strict=True))
        return Verdict(fmean(answer.value), answer.text.strip(), answer.model, criteria=criteria)

    async def _compare(self, rubric: str) -> Verdict:
        """Ask in both orders, since judges favour a position."""
        first = await self._ask("pairwise", rubric, self.case, _WINNER)
        if first.value is None:
            return Verdict.missing(first)
        swapped = replace(self.case, response=self.case.rival or "", rival=self.case.response)
        second = await self._ask("pairwise", rubric, swapped, _WINNER)
        if second.value is None:
            return Verdict.missing(second)
        as_a, as_b = _SHARE_OF_A[first.value], 1 - _SHARE_OF_A[second.value]
        reason = f"As A: {clip(first.text.strip(), 1500)}\nAs B: {clip(second.text.strip(), 1500)}"
        if as_a != as_b:
            reason = f"{INCONSISTENT}\n{reason}"
        return Verdict((as_a + as_b) / 2, reason, first.model, consistent=as_a == as_b)

    async def _screen(self, rubric: str) -> Verdict | None:
        """Ask for one word. Anything but a plain pass is left to the full verdict."""
        text = prompt("judge/screen", rubric=rubric, case=self.judge.tagged(self.case, response=self.case.response))
        question = Question(
            text,
            lambda reply: reply.strip(" \n.*`").upper() == "PASS",
            max_tokens=self._screen_tokens(text),
            images=self.case.images,
        )
        answer = await ask(self.client, question, purpose=self.purpose, once=True)
        if answer.ending and answer.lost and answer.ending.outcome != "rejected":
            return Verdict.missing(answer)  # The full verdict might differ from the screen's.
        return Verdict(1, "passed by the screen", answer.model) if answer.value else None

    def _screen_tokens(self, text: str) -> int | None:
        """A model may think first without being told to, so only prompt version 1 and its journals set a limit."""
        model = self.client.model
        unlimited = Request([illustrated(Message("user", text), self.case.images)], max_tokens=model.output_limit)
        if model.reasoning or (prompt_version() >= 2 and self.client.can_go_on_with(unlimited)):
            return None
        return _VERSION_1_SCREEN_TOKENS

    async def _ask(self, wording: str, rubric: str, case: Case, form: VerdictForm[T], **values: str) -> Answer[T]:
        judge, folder = self.judge, self.client.runtime.folder
        if judge.prompt:
            text = judge.filled_prompt(case, rubric, folder)
            if not _ASKS_FOR_A_VERDICT.search(judge.own_prompt(folder)):
                text = f"{text.rstrip()}\n\n{prompt('judge/ending', values=form.description)}"
        else:
            responses = {"response": case.response}
            if judge.pairwise:
                responses = {"response_A": case.response, "response_B": case.rival or ""}
            text = prompt(f"judge/{wording}", rubric=rubric, case=judge.tagged(case, **responses), **values)
        steers_an_old_trial = self.purpose == "guard" and prompt_version() == 1
        question = verdict_question(text, form, last_line_only=steers_an_old_trial)
        return await ask(self.client, replace(question, images=case.images), purpose=self.purpose, retry=self.retry)


def _summary(named: list[tuple[str, Verdict]]) -> Verdict:
    """Average several verdicts, and list their reasons."""
    verdicts = [verdict for _, verdict in named]
    consistent = all(verdict.consistent for verdict in verdicts)
    lines = [] if consistent else [INCONSISTENT]
    lines += [f"{name}: {verdict.value:g}. {clip(verdict.reason, 600)}" for name, verdict in named]
    mean = fmean(verdict.value or 0 for verdict in verdicts)
    return Verdict(mean, "\n".join(lines), verdicts[0].model, consistent=consistent)


def _majority(votes: list[float]) -> float:
    """Give 1 or 0, or 0.5 for an even split."""
    share = fmean(votes)
    return share if share == 0.5 else float(share > 0.5)
