"""The `knowledge` section of an arm."""

from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Literal, Self

from pydantic import Field, model_validator

from fleetable.core.folder import Folder
from fleetable.core.settings import Settings, at_key
from fleetable.core.tables import FORMATS
from fleetable.knowledge.layout import FILE
from fleetable.models.settings import ModelSettings


class KnowledgeSettings(Settings):
    path: str = Field(min_length=1)
    """The facts are in this base's folder, or in a table such as its export."""
    live: bool = False
    """With `true`, trials write to the base itself, and so learn from each other. That suits real work, and spoils a
    comparison."""
    check: Literal["model", "rules"] = "model"
    """With `model`, a model checks each new fact for contradictions. With `rules`, only code checks it."""
    model: ModelSettings | None = None
    """This model checks new facts for contradictions. By default it is the agent's own."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: object) -> object:
        return {"path": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _a_table_is_frozen(self) -> Self:
        if self.live and self.is_table:
            raise at_key("live", "needs a base's folder as `path`, not a table.")
        return self

    @property
    def is_table(self) -> bool:
        return PurePath(self.path).suffix.lower() in FORMATS

    @property
    def file(self) -> str:
        return self.path if self.is_table else f"{self.path.rstrip('/')}/{FILE}"

    def files(self) -> Iterator[str]:
        yield from super().files()
        if not self.live:
            yield self.file

    def base_in(self, folder: Folder) -> Path:
        """Give the file that trials read: the base itself, or a snapshot of it."""
        if self.live:
            return folder.root / Path(self.file).expanduser()
        from fleetable.knowledge.files import snapshot

        return folder.once(("knowledge", self.file), lambda: snapshot(folder, self.file))
