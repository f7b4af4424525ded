"""MiniWoB++ (Liu et al. 2018; Shi et al. 2017) on fleetable's browser. Its own pages set each task and reward it."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import fleetable

SITE = "http://miniwob.invalid"
"""The pages are answered from the package's files, so this name is never looked up."""

BEGIN = """seed => {
    Math.seedrandom(seed);
    core.EPISODE_MAX_TIME = 2 ** 30;  // The study limits turns. A clock would score the model's server.
    core.startEpisodeReal();
}"""
HIDE_THE_SCOREBOARD = "#reward-display, #click-canvas { display: none !important }"


def pages() -> Path:
    spec = importlib.util.find_spec("miniwob")  # Importing it would load Selenium.
    if spec is None or spec.origin is None:
        raise fleetable.InputError("This needs MiniWoB++. Install it with: pip install 'fleetable[miniwob]'")
    return Path(spec.origin).resolve().parent / "html"


@dataclass
class MiniWoB(fleetable.Browser):
    width: int = 500
    height: int = 240
    can_replay: bool = True  # All of a task's state is in its page.

    async def start(self, item: Any) -> str:
        if not (pages() / "miniwob" / f"{item['task']}.html").is_file():
            raise fleetable.InputError(f"MiniWoB++ has no task `{item['task']}`. Its tasks are in {pages()}/miniwob.")
        await super().start(item)
        await self.context.route(f"{SITE}/**", self.serve)
        await self.page.goto(f"{SITE}/miniwob/{item['task']}.html")
        await self.page.add_style_tag(content=HIDE_THE_SCOREBOARD)
        await self.page.evaluate(BEGIN, int(item["seed"]) + 1_000_000 * self.epoch)
        await self.page.wait_for_function("WOB_TASK_READY")
        task = await self.page.evaluate("core.getUtterance().utterance ?? core.getUtterance()")
        return f"{task}\n\n{await self.page.aria_snapshot(mode='ai')}"

    async def serve(self, route: Any) -> None:
        file = (pages() / urlsplit(route.request.url).path.lstrip("/")).resolve()
        if file.is_relative_to(pages()) and file.is_file():
            await route.fulfill(path=file)
        else:
            await route.fulfill(status=404)

    async def after_action(self) -> None:
        if await self.page.evaluate("window.WOB_DONE_GLOBAL"):
            self.end_episode()

    async def state(self) -> dict[str, Any]:
        """The raw reward, which has no discount for time."""
        return await self.page.evaluate("({done: !!window.WOB_DONE_GLOBAL, reward: window.WOB_RAW_REWARD_GLOBAL ?? 0})")


def solved(trial: fleetable.Trial) -> bool:
    return trial.state["reward"] == 1
