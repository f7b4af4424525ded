"""Checks that come before anything is spent."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.core.outcomes import Ended
from fleetable.core.templates import render
from fleetable.fleets.harbor.trial import engine_of
from fleetable.runtime import prices
from fleetable.runtime.runtime import Runtime
from fleetable.sandbox import process
from fleetable.sandbox.backend import OPT_OUT
from fleetable.sandbox.container import ENGINE_SECONDS
from fleetable.sandbox.settings import SandboxSettings
from fleetable.sandbox.workspace import Workspace
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.settings import StudySettings


def check_prices(design: Design, arms: Sequence[Arm]) -> None:
    limits = design.settings.limits
    models = {model.key: model for arm in arms for model in arm.settings.models()}.values()
    try:
        prices.check_prices(limits, models)
    except prices.UnknownPrice as error:
        raise design.file.error(("limits", "usd"), error.problem) from None


async def open_services(runtime: Runtime, design: Design, arms: Sequence[Arm]) -> None:
    """Find the API keys, load local models and try the sandbox."""
    for arm in arms:
        settings = arm.settings
        await try_sandbox(runtime.reading_from(arm.folder), settings, design.items[0].row)
        for model in settings.models():
            await runtime.model(model)


async def try_sandbox(runtime: Runtime, settings: StudySettings, row: Row) -> None:
    """Refuse a sandbox that these settings need and that doesn't work. `row` fills in the name of its image."""
    sandbox = settings.sandbox
    if settings.task and settings.task.brings_containers:
        await runtime.shared(("engine", sandbox.kind), lambda: _try_engine(engine_of(sandbox)))
    elif any(part.needs_sandbox for part in settings.parts()):
        await runtime.shared(("sandbox", str(sandbox)), lambda: _try_workspace(runtime.folder, sandbox, row))


async def _try_engine(engine: str) -> None:
    """Harbor's tasks bring their own images, so none is tried here."""
    if not shutil.which(engine):
        raise InputError("Harbor's tasks run in Docker or Podman. Install one, and name it as `sandbox.kind`.")
    if (finished := await process.run(process.Command([engine, "version"]), ENGINE_SECONDS)).status:
        remedy = "`sandbox.kind` chooses between docker and podman. See docs/sandboxes.md."
        raise InputError(f"`{engine}` doesn't work here: {finished.summary}\n{remedy}")


async def _try_workspace(folder: Folder, sandbox: SandboxSettings, row: Row) -> None:
    settings = sandbox.model_copy(update={"setup": "", "snapshots": False, "image": render(sandbox.image, row)})
    with tempfile.TemporaryDirectory(prefix="probe-", dir=folder.state) as home:
        workspace = Workspace(settings, folder, Path(home) / "probe", Row(), "")
        try:
            if (finished := await workspace.shell("true")).status:
                raise Ended("sandbox_error", finished.text)
        except Ended as end:
            raise InputError(f"The sandbox doesn't work here: {end.detail}\nSee docs/sandboxes.md. {OPT_OUT}") from None
        finally:
            await workspace.discard()
