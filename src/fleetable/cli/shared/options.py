"""Arguments that several commands share."""

import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from fleetable.cli.shared.wording import as_flags
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.core.folder import Folder
    from fleetable.core.settings import Settings
    from fleetable.models.settings import ModelSettings
    from fleetable.scoring.judge import Judged

S = TypeVar("S", bound="Settings")

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.")]
ArmNames = Annotated[
    list[str] | None, typer.Argument(metavar="[ARM]...", help="Only these arms, with their baselines.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
ModelName = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="A model, as in anthropic/claude-sonnet-4-5.")
]
BaseUrl = Annotated[str | None, typer.Option("--base-url", metavar="URL", help="The model's server.")]
KeyVariable = Annotated[
    str | None, typer.Option("--api-key-env", metavar="NAME", help="The variable that holds the model's key.")
]
PriceFlag = Annotated[str | None, typer.Option("--price", metavar="IN,OUT[,CACHED]", help="USD per million tokens.")]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="Of a table that is not UTF-8, such as cp1252.")
]
JudgePath = Annotated[
    Path | None, typer.Option("--judge", metavar="PATH", help="A study with a judge, or a judge's own file.")
]
ScorerName = Annotated[str | None, typer.Option("--scorer", metavar="NAME", help="Which of the study's scorers.")]
Rubric = Annotated[str | None, typer.Option("--rubric", metavar="TEXT", help="With --model, a judge made on the spot.")]
Ray = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Spread the work over a Ray cluster, or `local`.")
]
ToolMode = Annotated[str | None, typer.Option(metavar="MODE", help="native, hint, text or constrained.")]
MaxTokens = Annotated[int | None, typer.Option(metavar="N", min=1, help="For each reply.")]
Usd = Annotated[
    float | None,
    typer.Option(metavar="NUMBER", min=0, help="Stop at this cost. With a higher one, the same command goes on."),
]
Tokens = Annotated[int | None, typer.Option(metavar="N", min=0, help="The same, in tokens.")]
TrialTokens = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="A budget that the agents share, and wrap up within.")
]
Turns = Annotated[int | None, typer.Option(metavar="N", min=1, help="For each agent.")]
Directory = Annotated[
    Path | None,
    typer.Option("--dir", metavar="DIR", help="For the journal. By default under ~/.local/state/fleetable."),
]
Margin = Annotated[
    float | None, typer.Option(metavar="NUMBER", min=0, help="The loss that you accept. By default the study's.")
]
Holdout = Annotated[
    bool, typer.Option("--holdout", help="Use the held-out items. Only totals are shown, and each look is counted.")
]


def settings_from_flags(section: type[S], reword: Callable[[str], str] = str, /, **values: Any) -> S:
    from pydantic import ValidationError

    from fleetable.core.settings import first_problem

    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise InputError(reword(first_problem(error)[1])) from None


def model_from_flags(name: str, base_url: str | None, *, price: str | None = None, **more: Any) -> "ModelSettings":
    from fleetable.models.settings import ModelSettings

    rates = price and dict(zip(("input", "output", "cached", "cache_write"), price.split(","), strict=False))
    return settings_from_flags(ModelSettings, as_flags, name=name, base_url=base_url, price=rates, **more)


def optional_model_from_flags(
    name: str | None, base_url: str | None, price: str | None, **more: Any
) -> "ModelSettings | None":
    if not name and (base_url or price or any(more.values())):
        raise InputError("These flags describe a model, so they need --model.")
    return model_from_flags(name, base_url, price=price, **more) if name else None


def judge_from_flags(
    path: Path | None,
    scorer: str | None,
    rubric: str | None,
    model: str | None,
    base_url: str | None,
    *,
    pairwise: bool = False,
) -> tuple["Judged | None", "Folder"]:
    from fleetable.apps.labelling.judges import find_judge
    from fleetable.core.folder import Folder
    from fleetable.scoring.judge import Judged

    if bool(rubric) != bool(model) or (path and model):
        raise InputError("Name a judge either with --judge, or with both --rubric and --model.")
    if path:
        return find_judge(path, scorer)
    settings = {"kind": "judge", "rubric": rubric, "model": {"name": model, "base_url": base_url}, "pairwise": pairwise}
    return settings_from_flags(Judged, **settings) if model else None, Folder(Path.cwd())


def server_token() -> tuple[str, str]:
    """The token, and what to tell the user of it."""
    if given := os.environ.get("FLEETABLE_TOKEN", "").strip():
        return given, "The token is in FLEETABLE_TOKEN."
    return (token := secrets.token_urlsafe(24)), f"Token: {token}"
