"""The `dataset` section of a study."""

import codecs
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from fleetable.core.expressions import expression_columns
from fleetable.core.folder import current_folder
from fleetable.core.items import folded_columns
from fleetable.core.prompts import prompt_version
from fleetable.core.settings import Settings, at_key, listed
from fleetable.core.templates import Template, columns, columns_read, is_template

HUB = "hf://"
SEEDS = "(seeds)"
TASK = "(task)"


class ExampleSettings(Settings):
    """Few-shot examples: the first rows of another table, or else a seeded choice of the data set's own rows."""

    n: int = Field(ge=1, le=1000)
    path: str | None = None
    split: str | None = None
    """Another split of the same Hugging Face data set."""
    by: str | None = None
    """A column or template. Each item is shown examples that have the same value."""
    answer: str | None = None
    """A column or template that gives an example's answer, in place of its target."""

    @model_validator(mode="before")
    @classmethod
    def _from_count(cls, data: Any) -> Any:
        return {"n": data} if isinstance(data, int) else data

    @field_validator("by", "answer")
    @classmethod
    def _sound_template(cls, text: str) -> str:
        columns(text)
        return text


class DatasetSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: str
    format: Literal["csv", "tsv", "json", "jsonl", "parquet", "workbook", "harbor"] | None = None
    encoding: str | None = None
    rows: str | None = None
    """The key under which a JSON file has its rows. It may be dotted."""
    sheet: str | None = None
    header: list[str] = []
    """The names of the columns, for a table whose first row is already data."""
    where: str | None = None
    """An expression. Only the rows for which it holds are items."""
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    join: str | None = None
    """A second table, whose columns are added to the row with the same `id`."""
    id: str | None = None
    input: Template | None = None
    messages: str | None = None
    images: str | list[str] | None = None
    """A column of paths or data URLs, or several such columns."""
    choices: Any = None
    """A column that holds a list, or a list of columns."""
    shuffle_choices: bool = False
    examples: ExampleSettings | None = None
    shots: int | None = Field(default=None, ge=0)
    """How many of the examples an arm shows, if not all."""
    target: Template | None = None
    cluster: str | None = None
    limit: int | None = Field(default=None, ge=1)
    holdout: float = Field(default=0, ge=0, lt=1)
    seed: int = 0
    seeds: int | None = Field(default=None, ge=1, le=1_000_000)
    """In place of a table, the study has this many items. Each holds only a `seed`, counted up from the one above."""

    _root: Path = PrivateAttr(default_factory=lambda: folder.root if (folder := current_folder()) else Path())
    _prompts: int = PrivateAttr(default_factory=prompt_version)

    @model_validator(mode="before")
    @classmethod
    def _from_seeds(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("seeds") is None:
            return data
        if data.get("path") not in (None, SEEDS):
            raise at_key("seeds", "stands in place of `path`. Remove one.")
        return {"id": "id", "input": "Seed {{ seed }}"} | data | {"path": SEEDS}

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)  # unlike `lookup`, this refuses codecs that are not for text, such as base64
        except LookupError:
            raise ValueError(f"unknown encoding `{name}`. Excel writes cp1252 or utf-16.") from None
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name

    @field_validator("where")
    @classmethod
    def _sound_expression(cls, text: str) -> str:
        expression_columns(text)
        return text

    @field_validator("id", "cluster")
    @classmethod
    def _sound_template(cls, text: str) -> str:
        columns(text)
        return text

    @field_validator("choices")
    @classmethod
    def _column_or_columns(cls, value: Any) -> Any:
        names = value if isinstance(value, list) else [value]
        if not all(isinstance(name, str) for name in names):
            raise ValueError("should be a column that holds a list, or a list of columns.")
        return value

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.join and (not self.id or is_template(self.id)):
            raise at_key("join", "needs `id`, the column that both tables have.")
        for key in ("config", "split", "revision"):
            if getattr(self, key) and not self.path.startswith(HUB):
                raise at_key(key, f"applies only to a Hugging Face data set, {HUB}owner/name.")
        if self.shuffle_choices and not self.choices:
            raise at_key("shuffle_choices", "needs `choices`, the options to shuffle.")
        if self.shots and self.shots > (self.examples.n if self.examples else 0):
            raise at_key("shots", f"needs at least as many examples. Set `dataset.examples: {self.shots}`.")
        if self.examples and self.examples.split and not (self.examples.path or self.path).startswith(HUB):
            raise at_key("examples", "`split` applies only to a Hugging Face data set. Name a file as `path`.")
        return self

    def of_examples(self) -> Self:
        """The settings that read the examples' own table."""
        assert self.examples
        changes: dict[str, Any] = dict.fromkeys(("id", "cluster", "join", "where", "seeds", "examples"))
        changes |= {"path": self.examples.path or self.path, "split": self.examples.split}
        if PurePath(changes["path"]).suffixes != PurePath(self.path).suffixes:
            changes["format"] = None
        return self.model_copy(update=changes)

    def columns(self) -> list[str]:
        """The columns that these settings read."""
        named = [self.messages, *self.choice_names, *self.image_columns]
        for text in filter(None, (self.id, self.cluster, self.input, self.target)):
            named += sorted(columns(text)) if is_template(text) else [text]
        return list(filter(None, named))

    @property
    def choice_names(self) -> list[str]:
        return listed(self.choices) if self.choices else []

    @property
    def image_columns(self) -> list[str]:
        return listed(self.images) if self.images else []

    @property
    def root(self) -> Path:
        """The study's folder, in which the paths of images start."""
        return self._root

    @cached_property
    def sole_column(self) -> str | None:
        """The column that is all of the prompt, as in most studies."""
        if self.input and not (is_template(self.input) or self.messages or self.images or self.choices):
            return self.input
        return None

    @cached_property
    def reads_input_parts(self) -> bool:
        """Under prompt version 1, a list of content parts in `input` is sent as its JSON text."""
        return self._prompts >= 2

    # The columns below are folded, and hold all on which a value can depend.

    @cached_property
    def id_columns(self) -> frozenset[str]:
        return _columns_behind(self.id)

    @cached_property
    def input_columns(self) -> frozenset[str]:
        return _columns_behind(self.input) | _columns_behind(self.messages) | folded_columns(self.image_columns)

    @cached_property
    def prompt_columns(self) -> frozenset[str]:
        return self.input_columns | folded_columns(self.choice_names)

    @cached_property
    def target_columns(self) -> frozenset[str]:
        return _columns_behind(self.target)


def _columns_behind(column_or_template: str | None) -> frozenset[str]:
    if not column_or_template:
        return frozenset()
    if is_template(column_or_template):
        return columns_read(column_or_template)
    return folded_columns([column_or_template])
