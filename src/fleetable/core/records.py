"""Typed records that are also plain mappings, for results that users index, compare and write as JSON."""

import inspect
from collections.abc import Mapping
from typing import Any, dataclass_transform


@dataclass_transform(kw_only_default=True, eq_default=False)
class Record(dict[str, Any]):
    """A dictionary whose keys are declared, and read, as annotated attributes.

    A field with a default is optional: its key is absent until it is set. `keys` gives the key of a field whose own
    name can't be used, as `items` can't, since it would hide the dictionary's method.
    """

    def __init_subclass__(cls, keys: Mapping[str, str] | None = None) -> None:
        for name in inspect.get_annotations(cls):
            key = keys.get(name, name) if keys else name
            setattr(cls, name, _Field(key, vars(cls).get(name, _REQUIRED)))

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        for name, value in fields.items():
            field = getattr(type(self), name, None)
            if not isinstance(field, _Field):
                raise TypeError(f"{type(self).__name__} has no field `{name}`.")
            self[field.key] = value


_REQUIRED = object()


class _Field:
    def __init__(self, key: str, default: Any) -> None:
        self.key = key
        self._default = default

    def __get__(self, record: Record | None, owner: type) -> Any:
        if record is None:
            return self
        if self._default is _REQUIRED:
            return record[self.key]
        return record.get(self.key, self._default)

    def __set__(self, record: Record, value: Any) -> None:
        record[self.key] = value
