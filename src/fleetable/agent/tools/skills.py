"""Skills as an agent sees them: names and descriptions in its prompt, and all else when it asks."""

from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.tool import ToolError, Traits, page_of
from fleetable.core.errors import InputError, shorten, suggest
from fleetable.core.files import read_text
from fleetable.core.folder import MAX_TEXT, Folder
from fleetable.core.prompts import prompt
from fleetable.knowledge.skills import SkillLibrary, load_library

USE_SKILL = "use_skill"
MOUNT = "/skills"
MAX_LISTED = 50


def catalogue(folder: Folder, name: str) -> str:
    return folder.once(("catalogue", name), lambda: describe(_library(folder, name)))


def describe(library: SkillLibrary) -> str:
    listed = "\n".join(f"- {skill.name}: {skill.description}" for skill in library.skills.values() if not skill.hidden)
    routes = "\n".join(f"- {route.task}: {', '.join(route.skills)}" for route in library.routes if route.skills)
    text = prompt("agent/skills", skills=listed)
    if routes:
        text += "\n\n" + prompt("agent/resolver", routes=routes)
    return text


@with_traits(Traits(read_only=True, repeatable=True, builtin=True))
async def use_skill(context: ToolContext, name: str, file: str = "", page: int = 1) -> str:
    """Read a skill's instructions, or one of the files that they name."""
    library = _library(context.folder, context.settings.skills)
    if not (skill := library.find(name)):
        raise ToolError(f"There is no skill `{shorten(name, 80)}`. {suggest(name[:80], library.skills)}")
    on_host = not context.settings.sandbox.is_isolated
    home = (skill.folder if on_host else MOUNT / skill.folder.relative_to(library.root)).as_posix()
    file = file.removeprefix(f"{home}/").removeprefix("./")
    if file:
        if file not in (*skill.files, skill.path.name):
            raise ToolError(f"The skill has no such file. {suggest(file[:200], skill.files)}")
        try:
            text = read_text(skill.folder / file, MAX_TEXT)
        except InputError as error:
            raise ToolError(error.problem) from None
    else:
        text = skill.body
        listed = ", ".join(skill.files[:MAX_LISTED])
        if len(skill.files) > MAX_LISTED:
            listed += ", and more"
        if listed:
            text += f"\n\n[The skill's own files are in {home}, read-only: {listed}]"
    return page_of(text or "[empty]", page, context.settings.limits.tool_output)


def _library(folder: Folder, name: str) -> SkillLibrary:
    return folder.once(("skills", name), lambda: load_library(folder.path(name)))
