"""A stage's script is a function, or a command in the sandbox."""

import asyncio
import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from fleetable.apps.funnel.candidate import CRASH, CallFailed, StageAnswer
from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import STAGE_FUNCTIONS, VERIFY, Code, Script
from fleetable.apps.funnel.stages.script_output import interpret, read_output
from fleetable.core.errors import FleetableError, describe
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest, digest_bytes
from fleetable.core.items import Row
from fleetable.core.outcomes import Ended, Unavailable
from fleetable.core.remote import CURRENT_CLUSTER, call_anywhere
from fleetable.core.templates import render
from fleetable.fleets.team import Team

CODE_CHUNK = 500
"""One step holds this many candidates of a function that takes them singly, unless the function may be slow."""

# Standard error follows a null byte, which no JSON holds.
_SHELL = 'e=$(mktemp); ( {}\n) 2>"$e"; s=$?; printf "\\0"; tail -c 2000 "$e"; exit $s'


def as_json(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=_plain)


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # NumPy's numbers and arrays have it
        raise TypeError(f"a {type(value).__name__} doesn't fit JSON")
    return value.tolist()


def keywords(code: Code, folder: Folder, item: Row) -> dict[str, Any]:
    named = code.inputs if isinstance(code.inputs, dict) else {}
    options = {key: render(value, item) if isinstance(value, str) else value for key, value in code.options.items()}
    return options | {key: folder.path(render(name, item)) for key, name in named.items()}


class _Function(NamedTuple):
    """This holds a stage's code in a form that can go to another machine."""

    script: Script
    kind: str
    item: Row

    def __call__(self, folder: Folder, given: list[bytes]) -> list[StageAnswer]:
        """Each call gets a copy of its own, which it may change."""
        function = partial(STAGE_FUNCTIONS.load(self.script.code, folder), **keywords(self.script, folder, self.item))
        rows = [Row(msgspec.json.decode(one)) for one in given]
        if not self.script.batch:
            return [self._one(function, row) for row in rows]
        try:
            values = list(_invoke(function, rows))
        except (FleetableError, Unavailable):
            raise
        except (Exception, SystemExit) as error:
            raise Ended(CRASH, describe(error)) from None
        if len(values) != len(rows):
            raise Ended(CRASH, f"it gave {len(values)} results for {len(rows)} candidates")
        return [self._one(lambda value: value, value) for value in values]

    def _one(self, function: Callable[..., Any], argument: Any) -> StageAnswer:
        try:
            value = _invoke(function, argument)
            if isinstance(value, Exception):
                raise value
            return interpret(msgspec.json.decode(as_json(value)), self.kind)
        except (FleetableError, Unavailable):
            raise
        except (Exception, SystemExit) as error:
            return StageAnswer(error=describe(error).encode(errors="replace").decode())


def _invoke(function: Callable[..., Any], argument: Any) -> Any:
    value = function(argument)
    return asyncio.run(value) if inspect.iscoroutine(value) else value


class ScriptRunner:
    def __init__(self, script: Script, kind: str, recorder: CallRecorder) -> None:
        self._script = script
        self._kind = kind
        self._recorder = recorder
        is_quick = script.code and kind != VERIFY and not script.concurrency
        self.size: int | str = script.batch or (CODE_CHUNK if is_quick else 1)
        here = 1 if script.code else os.cpu_count() or 1
        cluster = CURRENT_CLUSTER.get()
        self.at_once = script.concurrency or (cluster.places if cluster else here)
        self._slots = asyncio.Semaphore(self.at_once)
        self._function = _Function(script, kind, recorder.item)
        names = [*Code(code=script.code).files()] if script.code else []
        names += [render(name, recorder.item) for name in script.paths]
        place = recorder.settings
        sandbox = script.command and (
            place.sandbox.plain(),
            recorder.folder.digests(render(name, recorder.item) for name in (place.workspace, *place.sandbox.files())),
        )
        files = recorder.folder.digests(names)
        self._identity = digest(kind, script.code, script.command, script.options, script.inputs, files, sandbox)

    async def answer(self, rows: Sequence[Row]) -> list[StageAnswer]:
        given = [msgspec.json.encode(row) for row in rows]
        key = digest(self._identity, bool(self._script.batch), digest_bytes(b"\n".join(given)))

        async def work(team: Team) -> list[StageAnswer]:
            async def script(key: str) -> list[StageAnswer]:
                if self._script.code:
                    return await call_anywhere(self._function, self._recorder.folder, given)
                return await self._run(team, key, given)

            return await team.record(script, key, name="script")

        try:
            async with self._slots:
                return await self._recorder.call(key, work, lambda answers: any(answer.error for answer in answers))
        except Ended as end:
            if end.outcome != CRASH:
                self._recorder.lose(end)
            raise CallFailed(end.detail, end.outcome) from None

    async def _run(self, team: Team, key: str, given: list[bytes]) -> list[StageAnswer]:
        files = [self._recorder.folder.path(render(name, self._recorder.item)) for name in self._script.paths]
        copy = await team.workspace(f"stage-{key}-start").copy(f"stage-{key}", {"": files})
        try:
            script = _SHELL.format(self._script.command)
            finished = await copy.run([*copy.backend.shell, script], b"\n".join([*given, b""]))
        finally:
            await copy.discard()
        return read_output(finished, self._kind, len(given) if self._script.batch else None)
