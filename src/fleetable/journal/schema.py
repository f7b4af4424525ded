"""The journal's tables. Any change here raises FORMAT and needs a step in migrations.py."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

FORMAT = 3
Key = Text().with_variant(Text(collation="C"), "postgresql")
"""A key is sorted by its bytes in both databases."""


class AnyText(TypeDecorator[str]):
    """Text from a user or a model. Postgres can't hold a null character, so there it is escaped."""

    impl = Text
    cache_ok = True

    @staticmethod
    def escape(text: str) -> str:
        return text.replace("\uffff", "\uffff1").replace("\0", "\uffff0")

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return self.escape(value) if value and dialect.name != "sqlite" else value

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value.replace("\uffff0", "\0").replace("\uffff1", "\uffff") if value else value

    def result_processor(self, dialect: Dialect, coltype: Any) -> Any:
        """SQLite's text is not escaped, and a call for each cell would slow down every large read."""
        return None if dialect.name == "sqlite" else super().result_processor(dialect, coltype)


metadata = MetaData()

formats = Table("formats", metadata, Column("version", Integer, primary_key=True))

# One row for each process that spent. Money is in whole nanodollars, so that sums are exact.
runs = Table(
    "runs",
    metadata,
    Column("id", Key, primary_key=True),
    Column("started", Double, nullable=False),
    *(
        Column(name, BigInteger, nullable=False, server_default="0")
        for name in ("spent_tokens", "spent_nanos", "held_tokens", "held_nanos", "unpriced_calls")
    ),
)

# Every arm that was tried on a version of the study, edited ones included.
arms = Table(
    "arms",
    metadata,
    Column("version", Key, primary_key=True),
    Column("id", Key, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("settings", LargeBinary, nullable=False),
    Column("started", Double, nullable=False),
)

# A row appears when the trial ends. Unknown token counts and costs are null.
trials = Table(
    "trials",
    metadata,
    Column("id", Key, primary_key=True),
    Column("arm", Key, nullable=False),
    Column("item_key", Key, nullable=False),
    Column("item", AnyText, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("outcome", Key, nullable=False),
    Column("error", AnyText, nullable=False),
    Column("calls", Integer, nullable=False),
    *(Column(f"{name}_tokens", BigInteger) for name in ("input", "cached", "cache_write", "output", "reasoning")),
    Column("usd", Double),
    Column("seconds", Double, nullable=False),
    Column("finished", Double, nullable=False),
    Column("counts", LargeBinary, nullable=False),
    Column("output", AnyText, nullable=False),
    Index("trials_by_arm", "arm", "id"),
)

# A row appears when the trial begins. `plugins` is a JSON object of names and versions.
provenance = Table(
    "provenance",
    metadata,
    Column("trial", Key, primary_key=True),
    Column("arm", Key, nullable=False),
    Column("fleetable", Key, nullable=False),
    Column("prompts", Integer, nullable=False),
    Column("plugins", Key, nullable=False),
    Index("provenance_by_arm", "arm"),
)

scores = Table(
    "scores",
    metadata,
    Column("trial", Key, primary_key=True),
    Column("scorer", Key, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("value", Double),
    Column("reason", AnyText, nullable=False),
    # What the scorer's own model calls used, and the model name that their server reported.
    Column("tokens", BigInteger),
    Column("usd", Double),
    Column("model", AnyText, nullable=False),
    Column("doubt", Key, nullable=False, server_default=""),
    Column("revision", Integer, nullable=False, server_default="0"),
    Column("parts", AnyText, nullable=False, server_default=""),
    Column("scored", Double, nullable=False, server_default="0"),
)

# `inputs` lists the digests of the messages that joined the conversation since the step before.
steps = Table(
    "steps",
    metadata,
    Column("trial", Key, primary_key=True),
    Column("agent", Key, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("kind", Key, nullable=False),
    Column("request", Key, nullable=False),
    Column("inputs", Key, nullable=False),
    Column("state", Key, nullable=False),
    Column("started", Double, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("result", LargeBinary, nullable=False),
)

messages = Table(
    "messages",
    metadata,
    Column("digest", Key, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

# The bytes of each image that a message names.
images = Table(
    "images",
    metadata,
    Column("digest", Key, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

marks = Table(
    "marks",
    metadata,
    Column("kind", Key, primary_key=True),
    Column("key", AnyText, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

grants = Table(
    "grants",
    metadata,
    Column("id", Key, primary_key=True),
    Column("tool", Key, nullable=False),
    Column("state", Key, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("grants_by_tool", "tool", "state"),
)

audit = Table(
    "audit",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("body", LargeBinary, nullable=False),
    Column("hash", Key, nullable=False),
)

# One row. Without it, the last records could go unnoticed.
audit_head = Table(
    "audit_head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("count", Integer, nullable=False),
    Column("hash", Key, nullable=False),
)

leases = Table("leases", metadata, Column("name", Key, primary_key=True), Column("holder", Key, nullable=False))
