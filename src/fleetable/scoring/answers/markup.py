"""Takes Markdown and LaTeX off a short answer."""

import re
import unicodedata

from fleetable.scoring.answers.offers import MAX_OFFER

_FONT = re.compile(r"\\(?:text(?:bf|it|rm|tt|normal)?|math(?:bf|it|rm|tt|sf)|boldsymbol|mbox|boxed)\s?\{([^{}]*)\}")
_DELIMITER = re.compile(r"\\[()\[\]]|\\(?:left|right|displaystyle)(?![a-z])|</?(?:b|i|em|strong|code)>")
_SPACE = re.compile(r"\\[ ,;:]|\\q?quad")
_FENCE = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_PAIRS = ("**", "__", "$$", "``", '""', "''", "“”", "«»", "「」")
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
_WIDE_FORMS = str.maketrans(
    {"，": ", ", "、": ", ", "。": ". ", "।": ". ", "−": "-", "٫": ".", "٬": ",", "⁄": "/"}
    | {fraction: " " + unicodedata.normalize("NFKC", fraction).replace("⁄", "/") for fraction in "¼½¾⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
)


def plain(text: str) -> str:
    """Drop LaTeX's fonts and delimiters, and write full-width and raised characters in their ordinary form."""
    if not text.isascii():
        text = _SUPERSCRIPT.sub(r"^{\g<0>}", text)
        text = unicodedata.normalize("NFKC", text.translate(_WIDE_FORMS)).replace("−", "-")
    if "\\" in text or "</" in text:
        for _ in range(3):  # Fonts are seldom nested deeper.
            text = _FONT.sub(r"\1", text)
        text = _SPACE.sub(" ", _DELIMITER.sub("", text)).replace("\\$", "$").replace("\\%", "%")
    return text


def unwrapped(text: str) -> str:
    """Give a short answer without the emphasis, quotation marks and full stop around it."""
    if fenced := _FENCE.fullmatch(text.strip()):
        text = fenced[1]
    if len(text) > MAX_OFFER:
        return text
    text = plain(text)
    while True:
        shorter = text.strip().removesuffix(".")
        if len(shorter) > 2 and shorter[0] + shorter[-1] in _PAIRS:
            shorter = shorter[1:-1]
        elif shorter.count("**") == 1:  # The other half stood before the label.
            shorter = shorter.removesuffix("**").removeprefix("**")
        if shorter == text:
            return text
        text = shorter
