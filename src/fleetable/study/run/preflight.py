"""Checks that come before anything is spent."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fleetable.core.errors import InputError
from fleetable.core.items import Row
from fleetable.core.outcomes import Ended
from fleetable.core.templates import render
from fleetable.fleets.harbor.settings import HarborTasks
from fleetable.fleets.harbor.trial import engine_of
from fleetable.runtime import prices
from fleetable.runtime.runtime import Runtime
from fleetable.sandbox import process
from fleetable.sandbox.backend import OPT_OUT
from fleetable.sandbox.container import ENGINE_SECONDS
from fleetable.sandbox.workspace import Workspace
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design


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
        if isinstance(settings.task, HarborTasks):
            await _try_engine(engine_of(settings.sandbox))
        elif any(part.needs_sandbox for part in settings.parts()):
            await runtime.shared(("sandbox", str(settings.sandbox)), lambda arm=arm: _try_sandbox(design, arm))
        for model in settings.models():
            await runtime.model(model)


async def _try_engine(engine: str) -> None:
    """Harbor's tasks bring their own images, so none is tried here."""
    if not shutil.which(engine):
        raise InputError("Harbor's tasks run in Docker or Podman. Install one, and name it as `sandbox.kind`.")
    if (finished := await process.run(process.Command([engine, "version"]), ENGINE_SECONDS)).status:
        raise InputError(f"`{engine}` doesn't work here: {finished.summary}\nSee docs/sandboxes.md.")


async def _try_sandbox(design: Design, arm: Arm) -> None:
    image = render(arm.settings.sandbox.image, design.items[0].row)
    settings = arm.settings.sandbox.model_copy(update={"setup": "", "snapshots": False, "image": image})
    with tempfile.TemporaryDirectory(prefix="probe-", dir=design.folder.state) as home:
        workspace = Workspace(settings, design.folder, Path(home) / "probe", Row(), "")
        try:
            if (finished := await workspace.shell("true")).status:
                raise Ended("sandbox_error", finished.text)
        except Ended as end:
            raise InputError(f"The sandbox doesn't work here: {end.detail}\nSee docs/sandboxes.md. {OPT_OUT}") from None
        finally:
            await workspace.discard()
