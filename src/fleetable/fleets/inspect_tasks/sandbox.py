"""Where a task's commands run: in the arm's sandbox, or in the one that the task configures for Inspect."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from inspect_ai._eval.loader import resolve_task_sandbox
from inspect_ai._eval.run import SandboxManager
from inspect_ai._eval.task.resolved import ResolvedTask
from inspect_ai._eval.task.sandbox import resolve_sandbox, sandboxenv_context
from inspect_ai._eval.task.util import task_run_dir
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalConfig
from inspect_ai.util import ExecResult, OutputLimitExceededError, SandboxEnvironment, SandboxEnvironmentSpec, sandboxenv

from fleetable.agent.trial import MAIN, TrialState
from fleetable.core.errors import FleetableError, describe
from fleetable.core.outcomes import Ended
from fleetable.fleets.inspect_tasks.loading import LoadedTask
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.process import MAX_OUTPUT, ProcessResult
from fleetable.sandbox.workspace import Workspace

_EXEC = (
    'mark=$1; cd -- "$2" || exit; shift 2; errors=$(mktemp); env "$@" 2>"$errors"; status=$?; '
    'printf %s "$mark"; cat "$errors"; rm -f "$errors"; exit $status'
)
"""A workspace gives both streams as one. This prints the output, a mark, and then the errors."""
_READ = '[ -d "$1" ] && exit 3; [ -e "$1" ] || exit 2; cat -- "$1"'
_WRITE = '[ -d "$1" ] && exit 3; mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'
_FILE_ERRORS: dict[int, type[OSError]] = {2: FileNotFoundError, 3: IsADirectoryError}

_OPENING: ContextVar["StudySandbox"] = ContextVar("opening")


@sandboxenv(name="fleetable")
class StudySandbox(SandboxEnvironment):
    """A trial's workspace, as Inspect's tools and scorers use a sandbox."""

    def __init__(self, workspace: Workspace, on_failure: Callable[[Exception], None]) -> None:
        super().__init__()
        self._workspace = workspace
        self._on_failure = on_failure

    @classmethod
    async def sample_init(cls, task_name: str, config: Any, metadata: dict[str, str]) -> dict[str, SandboxEnvironment]:
        return {"default": _OPENING.get()}

    @classmethod
    async def sample_cleanup(cls, task_name: str, config: Any, environments: Any, interrupted: bool) -> None:
        """The trial closes its own workspace."""

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        if user not in (None, "root"):
            raise RuntimeError(f"the study's sandbox has no user `{user}`. Set `task.sandbox: own`.")
        mark = secrets.token_hex(16)
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        finished = await self._run(_EXEC, [mark, cwd or ".", *variables, *cmd], input or b"", timeout)
        output, _, errors = finished.text.rpartition(mark)
        return ExecResult(finished.status == 0, finished.status, output, errors)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        _check_file(await self._run(_WRITE, [file], contents), file)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        finished = await self._run(_READ, [file])
        _check_file(finished, file)
        return finished.output.decode() if text else finished.output

    async def _run(
        self, script: str, arguments: list[str], stdin: str | bytes = b"", seconds: float | None = None
    ) -> ProcessResult:
        data = stdin.encode() if isinstance(stdin, str) else stdin
        try:
            finished = await self._workspace.run(["/bin/sh", "-c", script, "sh", *arguments], data, seconds)
        except (Ended, FleetableError) as failure:
            self._on_failure(failure)
            raise
        if finished.killed and len(finished.output) >= MAX_OUTPUT:
            raise OutputLimitExceededError(f"{MAX_OUTPUT:,} bytes", finished.text[-2000:])
        if finished.killed:
            raise TimeoutError(finished.killed)
        return finished


def _check_file(finished: ProcessResult, file: str) -> None:
    if finished.status:
        kind = _FILE_ERRORS.get(finished.status, PermissionError)
        raise kind(finished.status, finished.text.strip() or kind.__name__, file)


@asynccontextmanager
async def open_sandbox(
    loaded: LoadedTask, sample: Sample, trial: TrialState, choice: str, on_failure: Callable[[Exception], None]
) -> AsyncIterator[None]:
    """Open a fresh sandbox with the sample's files and set-up, if the task has one. `choice` is `task.sandbox`."""
    task = loaded.task
    folder = task_run_dir(task, str(trial.runtime.folder.root))
    own = await resolve_sandbox(resolve_task_sandbox(task, None), sample, task.name, task_dir=folder)
    if own is None:
        yield
    elif choice == "own" or (choice == "auto" and (own.config or own.type not in ("local", "docker"))):
        async with _inspects_sandbox(loaded, sample, own, folder):
            yield
    else:
        is_replay = trial.log.writer is None
        workspace = trial.workspace("replay" if is_replay else MAIN)
        if not is_replay and workspace.exists:
            await workspace.discard()  # A resumed solver runs its commands again from the start.
        _OPENING.set(StudySandbox(workspace, on_failure))
        plain = sample.model_copy(update={"sandbox": None})
        try:
            async with sandboxenv_context(task.name, SandboxEnvironmentSpec("fleetable"), None, True, plain, folder):
                yield
        finally:
            if is_replay:
                await workspace.discard()


@asynccontextmanager
async def _inspects_sandbox(
    loaded: LoadedTask, sample: Sample, spec: SandboxEnvironmentSpec, folder: str
) -> AsyncIterator[None]:
    task = loaded.task
    manager = SandboxManager(EvalConfig(), True, folder)
    manager.open()
    try:
        try:
            resolved = ResolvedTask("task", task, {}, None, loaded.model, None, spec, None, 0)
            await manager.start_for_samples(resolved, {}, [sample])
        except Exception as error:
            remedy = "With `task.sandbox: study`, commands run in the arm's sandbox."
            raise SandboxError(f"Inspect's {spec.type} sandbox can't start: {describe(error)} {remedy}") from None
        async with sandboxenv_context(
            task.name, spec, None, True, sample, folder, partial(manager.bindings.apply, task_dir=folder)
        ):
            yield
    finally:
        await manager.shutdown()
