"""Takes out the parts of a reply that are no answer: its reasoning, and a run-on into an invented question."""

import re

from fleetable.scoring.answers.offers import find_offers

_TAGS = "think|thinking|thought|reasoning|scratchpad|seed:think"
_OPENS = rf"<(?:{_TAGS})>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
_CLOSES = rf"</(?:{_TAGS})>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>"
_REASONING_TAG = re.compile(rf"(?:(?P<opens>{_OPENS})|{_CLOSES})(?!`(?:\s|[.,]|$))", re.IGNORECASE)
"""A tag that closes a span of code is only being spoken of."""

_QUESTION = "Question|Q|Problem|Exercise|Human|User|Frage|Pregunta|Pergunta|Domanda|Вопрос|问题|問題|질문"
_NEW_TURN = re.compile(
    rf"\n[ \t#*\[]{{0,8}}(?:{_QUESTION}) ?\d{{0,3}}[*\]]{{0,2}} ?[:：\]]|<\|(?:im_end|im_start|eot_id|endoftext|user)\|>"
)
_LEAD_IN = re.compile(r"[:：*]$|^#|\b(?:let me|let's|sure|okay|question|problem)\b", re.IGNORECASE)


def visible(reply: str) -> str:
    """Give the part of a reply that speaks to the task."""
    return _without_run_on(_without_reasoning(reply)).strip()


def _without_reasoning(reply: str) -> str:
    if "<" not in reply and "[" not in reply and "◁" not in reply:
        return reply
    kept: list[str] = []
    position = 0
    inside = False
    for tag in _REASONING_TAG.finditer(reply):
        if tag["opens"] and not inside:
            kept.append(reply[position : tag.start()])
        elif not tag["opens"] and not inside:
            kept.clear()  # The chat template opened the reasoning in the prompt.
        inside = bool(tag["opens"])
        position = tag.end()
    if not inside:  # Reasoning that was cut off is never an answer.
        kept.append(reply[position:])
    return "".join(kept)


def _without_run_on(reply: str) -> str:
    """A model that has seen examples may go on to ask, and answer, a question of its own."""
    for count, turn in enumerate(_NEW_TURN.finditer(reply)):
        if _has_answered(reply[: turn.start()].strip(), reply[turn.end() :]):
            return reply[: turn.start()]
        if count == 3:
            break
    return reply


def _has_answered(before: str, after: str) -> bool:
    """Tell an answer from words that lead up to the real question, or from a question on the way to the answer."""
    if offers := find_offers(before):
        is_on_the_way = "final answer" in after.lower() and "final answer" not in before.lower()
        return offers[-1].form == "enclosed" or not is_on_the_way
    return bool(before) and not _LEAD_IN.search(before.rpartition("\n")[2])
