"""What the journal needs of a kind of database."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from fleetable.core.errors import FleetableError

Release = Callable[[], None]


class Database(ABC):
    engine: Engine

    @abstractmethod
    def exists(self) -> bool:
        """Say whether a journal was ever made here. Asking makes nothing."""

    @abstractmethod
    def prepare(self, connection: Connection) -> None:
        """Set up a new database, before its tables are made."""

    @abstractmethod
    def begin_writing(self, connection: Connection) -> None:
        """Wait until this transaction is the only one that writes. Budgets and leases rest on that."""

    @abstractmethod
    def try_lock(self, name: str) -> Release | None:
        """Take a lock if it is free, and give its release. The lock is freed the moment that its holder dies."""

    @abstractmethod
    def explain(self, error: DBAPIError) -> FleetableError:
        """Turn the driver's error into a message with a remedy."""

    def is_away(self, error: DBAPIError) -> bool:
        """Say whether the server may be restarting."""
        return False

    def close(self) -> None:
        self.engine.dispose()
