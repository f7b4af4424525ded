"""Several commands share these arguments and flags, and the functions that turn them into settings."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

import typer

from fleetable.cli.shared.flag_names import flags_for
from fleetable.core.errors import InputError
from fleetable.core.setting_names import Flag, named_by_flags

if TYPE_CHECKING:
    from fleetable.apps.labelling.judges import FoundJudge
    from fleetable.core.settings import Settings
    from fleetable.models.settings import ModelSettings

S = TypeVar("S", bound="Settings")

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="Use the study in this folder.")]
ArmNames = Annotated[
    list[str] | None, typer.Argument(metavar="[ARM]...", help="Use only these arms and their baselines.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
_MODEL_HELP = "Use this model, such as anthropic/claude-sonnet-5-5."
ModelName = Annotated[str | None, typer.Option("--model", metavar="NAME", help=_MODEL_HELP)]
RequiredModel = Annotated[str, typer.Option("--model", metavar="NAME", help=_MODEL_HELP)]
BaseUrl = Annotated[str | None, typer.Option("--base-url", metavar="URL", help="Reach the model at this address.")]
KeyVariable = Annotated[
    str | None, typer.Option("--api-key-env", metavar="NAME", help="Read the model's key from this variable.")
]
PriceFlag = Annotated[
    str | None,
    typer.Option("--price", metavar="IN,OUT[,CACHED]", help="Set the model's price, in USD per million tokens."),
]
Encoding = Annotated[
    str | None,
    typer.Option("--encoding", metavar="NAME", help="Read a table that is not UTF-8 in this encoding, such as cp1252."),
]
JudgePath = Annotated[
    Path | None, typer.Option("--judge", metavar="PATH", help="Use the judge of this study, or the one in this file.")
]
ScorerName = Annotated[
    str | None, typer.Option("--scorer", metavar="NAME", help="Use this one of the study's scorers.")
]
Rubric = Annotated[
    str | None, typer.Option("--rubric", metavar="TEXT", help="Make a judge of this rubric and --model.")
]
Ray = Annotated[
    str | None,
    typer.Option("--ray", metavar="ADDRESS", help="Spread the work over the Ray cluster at this address, or `local`."),
]
TOOL_MODE_HELP = "Choose how the model calls tools: native, hint, text or constrained."
ToolMode = Annotated[str | None, typer.Option(metavar="MODE", help=TOOL_MODE_HELP)]
MaxTokens = Annotated[int | None, typer.Option(metavar="N", min=1, help="Limit each reply to this many tokens.")]
Usd = Annotated[
    float | None,
    typer.Option(metavar="NUMBER", min=0, help="Stop at this cost. With a higher cap, the same command goes on."),
]
Tokens = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, help="Stop at this many tokens. With a higher cap, the same command goes on."),
]
TrialTokens = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Give the agents this many tokens to share and to finish within.")
]
Turns = Annotated[int | None, typer.Option(metavar="N", min=1, help="Limit each agent to this many turns.")]
Directory = Annotated[
    Path | None,
    typer.Option(
        "--dir", metavar="DIR", help="Keep the journal here. By default it is under ~/.local/state/fleetable."
    ),
]
Margin = Annotated[
    float | None,
    typer.Option(metavar="NUMBER", min=0, help="Accept a loss up to this size. The default is the study's margin."),
]
Holdout = Annotated[
    bool, typer.Option("--holdout", help="Use the held-out items. Only totals are shown, and each look is counted.")
]
Port = Annotated[
    int,
    typer.Option(
        metavar="N", min=0, max=65535, help="Listen on this port of 127.0.0.1. With 0, any free port is used."
    ),
]


def settings_from_flags(section: type[S], flags: Mapping[str, Flag] | None = None, /, **values: Any) -> S:
    """Validate the values of flags. An error names the flag of the key's own name, unless `flags` gives another."""
    from fleetable.core.settings import validated

    with named_by_flags({**flags_for(*values), **(flags or {})}):
        return validated(section, values)


def model_from_flags(name: str, base_url: str | None, *, price: str | None = None, **more: Any) -> "ModelSettings":
    from fleetable.models.settings import ModelSettings

    rates = None
    if price:
        rates = dict(zip(("input", "output", "cached", "cache_write"), price.split(","), strict=False))
    flags = {"name": Flag("--model"), "price.output": Flag("--price (its second number)")}
    return settings_from_flags(ModelSettings, flags, name=name, base_url=base_url, price=rates, **more)


def optional_model_from_flags(
    name: str | None, base_url: str | None, price: str | None, **more: Any
) -> "ModelSettings | None":
    if name:
        return model_from_flags(name, base_url, price=price, **more)
    if base_url or price or any(more.values()):
        raise InputError("These flags describe a model, so they need --model.")
    return None


def judge_from_flags(
    path: Path | None,
    scorer: str | None,
    rubric: str | None,
    model: str | None,
    base_url: str | None,
    price: str | None,
    *,
    pairwise: bool = False,
) -> "FoundJudge | None":
    from fleetable.apps.labelling.judges import FoundJudge, find_judge
    from fleetable.core.folder import Folder
    from fleetable.scoring.judge import Judged
    from fleetable.study.spec.caps import budget_of_folder

    if bool(rubric) != bool(model) or (path and model):
        raise InputError("Name a judge either with --judge, or with both --rubric and --model.")
    if price and not model:
        raise InputError("--price describes a model, so it needs --model. In a file, set `model.price`.")
    if path:
        return find_judge(path, scorer)
    if not model:
        return None
    judge_model = model_from_flags(model, base_url, price=price)
    judge = settings_from_flags(Judged, kind="judge", rubric=rubric, model=judge_model, pairwise=pairwise)
    return FoundJudge(judge, Folder(Path.cwd()), budget_of_folder(Path.cwd()))


class ServerToken(NamedTuple):
    value: str
    is_generated: bool
    """A token that came from the environment is never printed, so that it stays out of logs."""

    @property
    def notice(self) -> str:
        return f"Token: {self.value}" if self.is_generated else "The token is in FLEETABLE_TOKEN."


def server_token() -> ServerToken:
    given = os.environ.get("FLEETABLE_TOKEN", "").strip()
    return ServerToken(given or secrets.token_urlsafe(24), is_generated=not given)
