"""The words with which replies announce an answer, in the main languages."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Each entry has the nouns for an answer, and the words for "is" that may follow one.
_POINT_LANGUAGES = [
    ("answer", "is|would be|should be|must be|will be|was"),
    ("option choice", "is|would be"),
    ("答案 正确选项 正確選項", "应该是|应为|就是|是|为|為|选|選"),
    ("正解 答え 回答 解答", "は"),
    ("정답 답", "은|는"),
    ("उत्तर जवाब", "है"),
    ("উত্তর", "হল|হলো"),
    ("సమాధానం", ""),
    ("คำตอบ", "คือ"),
    ("الإجابة الجواب", "الصحيحة هي|هي|هو"),
    ("jibu", "ni"),
]
_COMMA_LANGUAGES = [
    ("antwort endergebnis", "ist|lautet"),
    ("réponse", "est"),
    ("respuesta", "es"),
    ("resposta", "é"),
    ("risposta", "è"),
    ("antwoord", "is"),
    ("odpowiedź", "to|brzmi"),
    ("ответ відповідь", "это|[—–]|- "),
    ("cevap", ""),
    ("jawaban", "adalah|nya adalah"),
    ("đáp_án", "là"),
]
"""These languages write a decimal comma, so to them 70.000 is seventy thousand."""

_QUALIFIER = r"(?: (?:correcte|correcta|correta|corretta|finale?|choice|here|therefore|to (?:this|the|your) \w+))?"
_MARKUP = r"[*_\"'` \t]{0,6}"


class Label(NamedTuple):
    noun: str
    start: int
    end: int
    """The position at which the answer begins."""
    has_verb: bool
    decimal_comma: bool


def _joints() -> dict[str, tuple[re.Pattern[str], bool]]:
    joints = {}
    for languages, decimal_comma in ((_POINT_LANGUAGES, False), (_COMMA_LANGUAGES, True)):
        for nouns, verbs in languages:
            verb = rf"(?P<verb>{verbs or '(?!)'})(?!(?<=[a-zèé])[a-zé])"
            joint = re.compile(rf"{_QUALIFIER}{_MARKUP}(?:{verb}(?:{_MARKUP}[:：])?|[:：=]|\r?\n)")
            joints |= {noun.replace("_", " "): (joint, decimal_comma) for noun in nouns.split()}
    return joints


_JOINTS = _joints()
_NOUN = re.compile("|".join(sorted(_JOINTS, key=len, reverse=True)))
_ASCII_NOUN = re.compile("|".join(noun for noun in _JOINTS if noun.isascii()))


def find_labels(text: str) -> Iterator[Label]:
    """Find each `Answer:`, `the answer is`, `## Final answer` and the like, in order."""
    lowered = text.replace("İ", "I").lower()  # That one letter would change the text's length.
    nouns = _ASCII_NOUN if text.isascii() else _NOUN
    for noun in nouns.finditer(lowered):
        joint, decimal_comma = _JOINTS[noun[0]]
        if found := joint.match(lowered, noun.end()):
            yield Label(noun[0], noun.start(), found.end(), bool(found["verb"]), decimal_comma)
