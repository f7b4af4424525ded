"""A person's answer must not overwrite one that they have not seen."""

from fleetable.core.errors import InputError


class Outdated(InputError):
    """What was answered has changed since the person saw it, so nothing was written."""
