"""The style that all plots share: a paper's column width, and colours that survive colour blindness and greyscale."""

import io
import logging
import textwrap
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

log = logging.getLogger(__name__)

FORMATS = ("png", "svg")
GREY = "#555555"
STYLES = {
    "better": ("#0072B2", "o"),
    "worse": ("#D55E00", "s"),
    "equivalent": ("#009E73", "D"),
    "inconclusive": (GREY, "o"),
}
"""The colour and the marker of each verdict."""

_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "WenQuanYi Zen Hei",
    "WenQuanYi Micro Hei",
    "PingFang SC",
    "Hiragino Sans GB",
    "Arial Unicode MS",
    "Microsoft YaHei",
)


def render(draw: Callable[[], Figure | None], formats: Sequence[str] = FORMATS) -> dict[str, bytes]:
    """Draw a figure, and give it in each format. The result is empty if there is nothing to draw."""
    with style():
        figure = draw()
        return {format: _save(figure, format) for format in formats} if figure else {}


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_style())


def set_title(figure: Figure, question: str) -> None:
    figure.suptitle(textwrap.fill(textwrap.shorten(question, 180), 90), fontsize=10, fontweight="bold")


def percent_label(label: str, rate: bool) -> str:
    return f"{label} (%)" if rate else label


@cache
def _style() -> Any:
    installed = {font.name for font in fontManager.ttflist}
    return {
        "font.family": ["DejaVu Sans", *(name for name in _CJK_FONTS if name in installed)],
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "text.parse_math": False,
        "svg.hashsalt": "fleetable",
    }


def _save(figure: Figure, format: str) -> bytes:
    def save() -> bytes:
        buffer = io.BytesIO()
        figure.savefig(buffer, format=format, dpi=300, metadata={"Date": None} if format == "svg" else None)
        return buffer.getvalue()

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph .* missing from")
        try:
            return save()
        except UserWarning:
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        if format == "png":
            _suggest_a_font()
        with matplotlib.rc_context({"svg.fonttype": "none"}):  # the reader's browser then sets the text
            return save()


@cache
def _suggest_a_font() -> None:
    log.info(
        "The PNG plots show boxes for characters that no installed font has. The page and the SVG plots are whole."
    )
