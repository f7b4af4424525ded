"""These settings are the keys of funnel.yaml."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, SerializeAsAny, model_validator

from fleetable.agent.settings import AgentSettings, Text
from fleetable.agent.tools.source import ToolSource
from fleetable.core.registry import Registry, source_of
from fleetable.core.settings import Settings, at_key, listed
from fleetable.core.templates import Template
from fleetable.models.settings import ModelSettings

FILE = "funnel.yaml"
# The accounts have these lines beside those of the stages.
SOURCE = "candidates"
AUDIT = "audit"
VERIFY = "verify"

PRODUCT = {"group": "group", "rank": "score", "report": "dossier"}
"""A stage of each of these kinds sets this field."""

_TYPES = {"text": "string", "str": "string", "float": "number", "int": "integer", "bool": "boolean"}
_AGENTS_ONLY = ("model", "max_tokens", "system", "tools", "show", "fields", "supervisor", "run_tokens", "budget")


def _schema(kind: Any) -> dict[str, Any]:
    if isinstance(kind, dict):
        from jsonschema import Draft202012Validator, SchemaError

        try:
            Draft202012Validator.check_schema(kind)
        except SchemaError as error:
            raise ValueError(f"broken JSON schema: {error.message}.") from None
        return kind
    if isinstance(kind, list) and kind:
        return {"type": "string", "enum": [str(choice) for choice in kind]}
    if kind not in (*_TYPES, *_TYPES.values()):
        raise ValueError("should be string, number, integer, boolean, a list of choices, or a JSON schema.")
    return {"type": _TYPES.get(kind, kind)}


STAGE_FUNCTIONS = Registry("function", "fleetable.stages", hint="Your own is written as in stages.py:screen.")


def _function(reference: str) -> str:
    if reference not in STAGE_FUNCTIONS:
        raise ValueError(STAGE_FUNCTIONS.unknown(reference))
    return reference


Fields = dict[str, Annotated[dict[str, Any], BeforeValidator(_schema)]]
Names = Annotated[list[str], BeforeValidator(listed)]


class Code(Settings):
    code: Annotated[str, AfterValidator(_function)] = ""
    """This names a function, as `file.py:name` or by an entry point. It runs in this process, with no sandbox."""
    options: dict[str, Any] = Field(default={}, alias="with")
    """The function gets these keyword arguments."""
    inputs: Annotated[
        list[str] | dict[str, str], BeforeValidator(lambda value: value if isinstance(value, dict) else listed(value))
    ] = Field(default=[], alias="files")
    """The code reads these files. Those with a name reach a function as keyword arguments."""

    @property
    def paths(self) -> list[str]:
        return list(self.inputs.values() if isinstance(self.inputs, dict) else self.inputs)

    def files(self) -> Iterator[str]:
        yield from (*super().files(), *source_of(self.code), *self.paths)

    def plugins(self) -> Iterator[tuple[Registry, str]]:
        if self.code:
            yield STAGE_FUNCTIONS, self.code


class Script(Code):
    """A script is a function, or a command in the sandbox."""

    command: str = ""
    """This command runs in the sandbox. It reads a candidate as JSON on standard input, and prints its result."""
    batch: Annotated[Any, AfterValidator(lambda size: _batch(size))] = None
    """One call gets this many candidates, or `all` of them. By default it gets one."""
    concurrency: int | None = Field(default=None, ge=1)
    """This many calls run at once. By default it is 1 for code, one for each core for commands, and
    `limits.concurrency` for agents."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        return {} if data == "people" else {"code" if ".py:" in data and " " not in data else "command": data}

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.code and self.command:
            raise at_key("command", "can't stand beside `code`. Keep one.")
        if self.options and not self.code:
            raise at_key("with", "holds a function's arguments, so it needs `code`. Remove it.")
        return self

    @property
    def is_scripted(self) -> bool:
        return bool(self.code or self.command)

    @property
    def needs_sandbox(self) -> bool:
        return bool(self.command)


def _batch(size: Any) -> Any:
    if size != "all" and (type(size) is not int or size < 1):
        raise ValueError("should be a number of candidates, or `all`.")
    return size


class CandidateSource(Code):
    path: Template = ""
    """The candidates are the rows of this table. Give either this or `code`, a function that yields the same ones on
    every run."""
    id: str = "id"
    """This column holds the ids. If it is unset and the default is absent, ids come from the content."""
    dedupe: Names = []
    """Candidates that agree on these fields are one."""
    encoding: str | None = None
    """The table is read in this encoding, such as `cp1252`. By default it is UTF-8."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"code" if ".py:" in data else "path": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.code) == bool(self.path):
            raise ValueError("needs either `path`, a table, or `code`, a function that yields candidates.")
        return self

    @property
    def names_id(self) -> bool:
        """Whether the user named the column of ids. If not, it may be absent."""
        return "id" in self.model_fields_set

    def files(self) -> Iterator[str]:
        yield from filter(None, (self.path, *super().files()))


class StageLimits(Settings):
    tokens: int | None = Field(default=None, ge=0)
    """The stage's agents may use this many tokens."""
    usd: float | None = Field(default=None, ge=0)
    """The stage's agents may spend this many US dollars."""


class Supervisor(Settings):
    prompt: Text
    """The supervisor holds each answer to this standard."""
    model: ModelSettings | None = None
    """The supervisor calls this model. By default it is the stage's."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"prompt": data} if isinstance(data, str) else data


class Followups(Settings):
    limit: int = Field(ge=1)
    """At most this many of the proposals go on, the most wanted first."""
    fields: Fields = {}
    """A new candidate has these fields, written as in a stage's `fields`. A stage of agents needs them."""


class FunnelStage(Script):
    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,31}$")
    """The accounts show the stage under this name, which no other stage may have."""
    kind: Literal["map", "filter", "group", "rank", "report"]
    """A `map` adds fields, a `filter` keeps or drops, a `group` sorts into groups, a `rank` scores and orders, and a
    `report` writes the dossier."""
    prompt: Text = ""
    """A fresh agent for each batch works by this prompt. A stage needs one of `prompt`, `code`, `command` and `by`."""
    by: str = ""
    """A `rank` or `group` stage goes by this field of the candidates."""
    top: int | None = Field(default=None, ge=1)
    """Only the best so many of a `rank` stage go on, or the first so many of each group."""
    lowest: bool = False
    """With `true`, a `rank` stage puts the lowest score first."""
    check: Script | None = None
    """This function or command sees each candidate with the answer in it. False, text or an exception fails the answer."""
    followups: Followups | None = None
    """Workers may propose new candidates, which then pass every earlier map and filter."""
    learn: bool = True
    """With `true`, earlier rounds' verdicts reach the stage's prompt and its ranking."""
    model: ModelSettings | None = None
    """The stage's agents call this model, in place of the funnel's."""
    max_tokens: int | None = Field(default=None, ge=1)
    """A reply in this stage may have this many tokens, in place of the model's own limit."""
    system: Text | None = None
    """The stage's agents get this system prompt, in place of the funnel's."""
    tools: list[Annotated[SerializeAsAny[ToolSource], BeforeValidator(ToolSource.choose)]] | None = None
    """The stage's agents get these tools, in place of the funnel's."""
    show: Template = ""
    """An agent sees a candidate as this template fills it in. By default it sees all fields."""
    fields: Fields = {}
    """The agents fill in these fields. Each is `string`, `number`, `integer`, `boolean`, a list of choices or a JSON
    schema."""
    supervisor: Supervisor | None = None
    """A second agent holds each answer to a standard."""
    send_back: int = Field(default=1, ge=0, le=10)
    """An unreadable, failed or refused answer goes back to its agent this many times. Then the candidate is set aside."""
    opponents: int | None = Field(default=None, ge=1)
    """A `rank` stage with a `prompt` judges pairs in this many Swiss rounds. By default it is log₂ n + 1 for n candidates."""
    run_tokens: int | None = Field(default=None, ge=1)
    """One agent's run may use this many tokens. Agents with tools need it under a `budget`."""
    budget: StageLimits | None = None
    """The stage starts work only if its worst case fits this budget. The rest is `unfunded`, and later stages still run."""

    @property
    def worker(self) -> str:
        if self.prompt:
            return "agents"
        if self.command:
            return "command"
        return "code" if self.code else "field"

    @property
    def is_pairwise(self) -> bool:
        return self.kind == "rank" and bool(self.prompt)

    def templates(self) -> Iterator[str]:
        """`show` is filled from a candidate, and not from a study's item."""
        return iter(())

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        if sum(map(bool, (self.code, self.command, self.prompt, self.by))) != 1:
            raise ValueError("a stage needs one of `code`, `command`, `prompt` (for agents) or `by` (a field).")
        for key, why in self._keys_that_do_not_apply().items():
            if getattr(self, key):
                raise at_key(key, f"{why}. Remove it.")
        if self.is_pairwise and set(self.fields) - {"reason"}:
            raise at_key("fields", "a judge of pairs fills in only `reason`. Remove the others.")
        if self.prompt and self.kind == "map" and not self.fields:
            raise at_key("fields", "is required: what the agents fill in, as in {summary: string}.")
        if self.prompt and self.followups and not self.followups.fields:
            raise at_key("followups", "needs `fields`: what a new candidate has, as in {formula: string}.")
        if self.check and not self.check.is_scripted:
            raise at_key("check", "needs `code` or `command`.")
        return self

    def _keys_that_do_not_apply(self) -> dict[str, str]:
        """Give each key that a stage like this one can't use, with the reason."""
        reasons: dict[str, str] = {}
        if not self.prompt:
            reasons |= dict.fromkeys(_AGENTS_ONLY, "is for a stage of agents, which has a `prompt`")
        if self.kind not in ("group", "rank"):
            reasons |= dict.fromkeys(("by", "top"), "is for a `rank` or `group` stage")
        if self.kind not in ("map", "filter"):
            reasons["followups"] = "is for `map` or `filter`"
        if self.kind != "rank":
            reasons["lowest"] = "is for a `rank` stage"
        if self.is_pairwise:
            reasons |= dict.fromkeys(("batch", "check", "supervisor", "lowest"), "doesn't apply to pairs")
        else:
            reasons["opponents"] = "is for a `rank` stage with a `prompt`"
        if self.prompt and self.kind == "report":
            reasons |= dict.fromkeys(("batch", "fields"), "doesn't apply: an agent writes one dossier, as text")
        return reasons


class Verify(Script):
    """With neither `code` nor `command`, people verify."""

    usd: float | None = Field(default=None, ge=0)
    """One verification costs this many US dollars, unless its verdict names a cost."""
    show: Names = []
    """The verifier also sees these fields, beside the source's and those of scripts that ran before any agent. Scores
    are refused."""
    audit: int = Field(default=0, ge=0, le=10_000)
    """This many of each stage's rejects are verified too."""


class FunnelPlan(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    candidates: CandidateSource
    """The candidates come from this table or function."""
    stages: list[FunnelStage] = Field(min_length=1)
    """The candidates pass these stages in order, and those that are left are the shortlist."""
    verify: Verify = Verify()
    """This function or command checks the shortlist. With neither, people do."""
    planted: Annotated[Any, AfterValidator(lambda value: _planted(value))] = None
    """This is a table of known positives to mix in, or the ids of some that the source holds."""
    seed: int = 0
    """This seeds the funnel's random choices, such as its samples and the places of planted candidates."""

    def files(self) -> Iterator[str]:
        yield from super().files()
        if isinstance(self.planted, str):
            yield self.planted

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        names = [SOURCE, AUDIT, VERIFY, *(stage.name for stage in self.stages)]
        if twice := {name for name in names if names.count(name) > 1}:
            raise at_key("stages", f"the name `{min(twice)}` is taken. Give each stage one of its own.")
        scores = {"score", "rank"} | {stage.by for stage in self.stages if stage.kind == "rank"}
        for stage in self.stages:
            if stage.kind == "filter":
                scores |= {name for name, kind in stage.fields.items() if kind.get("type") in ("number", "integer")}
        if leaked := scores & set(self.verify.show):
            raise at_key("verify", f"`show`: the verifier may not see the score `{min(leaked)}`. Remove it.")
        return self


def _planted(value: Any) -> str | list[str]:
    if isinstance(value, list) and all(type(entry) in (str, int) for entry in value):
        return [str(entry) for entry in value]
    if not isinstance(value, str):
        raise ValueError("should be a table of known positives, or a list of ids.")
    return value


class FunnelFile(FunnelPlan, AgentSettings):
    question: str = ""
    """The funnel asks this question, which heads its report."""
