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
    """An item is shown this many examples."""
    path: str | None = None
    """The examples are the first rows of this table that are no test items. With no `path` or `split`, a seeded choice
    of the data set's own rows become the examples, and leave the test."""
    split: str | None = None
    """The examples come from this other split of the same Hugging Face data set."""
    by: str | None = None
    """Each item is shown the examples that have its own value of this column or template."""
    answer: str | None = None
    """This column or template gives an example's answer, in place of its target."""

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
    """The rows are read from this file, folder or glob, or from `hf://owner/name`. It is required, unless there is
    `seeds` or a `task`."""
    format: Literal["csv", "tsv", "json", "jsonl", "parquet", "workbook", "harbor"] | None = None
    """The file is read in this format, whatever its extension says."""
    encoding: str | None = None
    """The file is read in this encoding, such as `cp1252`. By default it is UTF-8."""
    rows: str | None = None
    """A JSON file has its rows under this key, which may be dotted."""
    sheet: str | None = None
    """A workbook has its rows on this sheet. By default it is the one visible sheet that has the study's columns."""
    header: list[str] = []
    """These name the columns of a table whose first row is already data."""
    where: str | None = None
    """Only the rows for which this Jinja expression holds are items, as in `level >= 3`."""
    config: str | None = None
    """This names the configuration of a Hugging Face data set."""
    split: str | None = None
    """This names the split of a Hugging Face data set."""
    revision: str | None = None
    """A Hugging Face data set is read at this revision."""
    join: str | None = None
    """The columns of this second table are added to the row with the same `id`."""
    id: str | None = None
    """This column or template gives each item a unique id. By default the id is a digest of the row."""
    input: Template | None = None
    """This column, or template over the columns, gives the prompt."""
    messages: str | None = None
    """This column holds a chat history, which is sent before `input`."""
    images: str | list[str] | None = None
    """These columns hold images for the prompt, as paths or data URLs."""
    choices: Any = None
    """The options of a multiple-choice question are in this column, or in this list of columns. They are added to the
    prompt as A, B, C."""
    shuffle_choices: bool = False
    """With `true`, each row's options are reordered by `seed`, in the same way for all arms and epochs."""
    examples: ExampleSettings | None = None
    """These few-shot examples come before each prompt."""
    shots: int | None = Field(default=None, ge=0)
    """An arm shows only the first so many of the examples. By default it shows all."""
    target: Template | None = None
    """This column or template gives the right answer, or a list of right answers."""
    cluster: str | None = None
    """Items that have the same value of this column or template are not independent, and the intervals allow for that."""
    limit: int | None = Field(default=None, ge=1)
    """The study takes a seeded sample of this many items. A larger sample keeps a smaller one's items."""
    holdout: float = Field(default=0, ge=0, lt=1)
    """This share of the items is held out, to confirm a result on later."""
    seed: int = 0
    """This seeds the sample, the choice of examples and the order of shuffled options."""
    seeds: int | None = Field(default=None, ge=1, le=1_000_000)
    """In place of a table, the study has this many items. Each holds only a seed, counted up from `seed`."""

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
