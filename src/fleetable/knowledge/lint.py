"""Faults in a folder of skills: the format, dead links, overlaps, and skills that nothing reaches."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from fleetable.core.errors import InputError, suggest
from fleetable.core.files import read_text
from fleetable.core.similar import Index, alike, words
from fleetable.knowledge.resolver import HEADER
from fleetable.knowledge.skills import MANIFEST, MAX_BYTES, Fault, Skill, SkillLibrary

MAX_NAME = 64
MAX_DESCRIPTION = 1024
OVERLAP = 0.7
"""Two descriptions overlap if they have this share of their words in common."""

_LINK = re.compile(r"\]\(<?([^)\s>]{1,500})[^)\n]{0,200}\)")
_BUNDLED = re.compile(r"(?<![\w/.}-])(?:\./)?((?:scripts|references|assets)/[\w./-]{1,300}\.\w+)")


def lint(library: SkillLibrary) -> list[Fault]:
    faults = list(library.faults)
    for skill in library.skills.values():
        faults += [*_format(skill), *_dead_links(skill)]
    faults += [*_overlaps(library), *_without_manifest(library), *_resolver(library), *_unreached(library)]
    return sorted(faults, key=lambda fault: (fault.path, fault.line or 0))


def is_name(name: str) -> bool:
    return len(name) <= MAX_NAME and name == name.lower() and bool(re.fullmatch(r"[^\W_]+(-[^\W_]+)*", name))


def _format(skill: Skill) -> Iterator[Fault]:
    return (Fault(skill.path, 1, "format", text) for text in _format_problems(skill))


def _format_problems(skill: Skill) -> Iterator[str]:
    folder = skill.folder.resolve().name
    if skill.path.name != MANIFEST:
        yield f"the file should be named {MANIFEST}, in capitals."
    if not skill.front_matter.get("name"):
        yield f"it has no `name`. Add `name: {folder}`."
    if skill.name != folder:
        yield f"its `name` is `{skill.name}`, and its folder's `{folder}`. Make them the same."
    if not is_name(skill.name):
        yield f"a `name` takes up to {MAX_NAME} lower-case letters, digits and single dashes."
    if len(skill.description) > MAX_DESCRIPTION:
        yield f"its `description` has {len(skill.description):,} characters, past the limit of {MAX_DESCRIPTION:,}."
    if not skill.body:
        yield "it has no instructions below the front matter."


def _dead_links(skill: Skill) -> Iterator[Fault]:
    pages = [skill.folder / name for name in skill.files if name.lower().endswith(".md")]
    for path in (skill.path, *pages):
        try:
            text = read_text(path, MAX_BYTES)
        except InputError as error:
            yield Fault(path, None, "format", error.problem)
            continue
        for number, target in _local_links(text, is_manifest=path == skill.path):
            if not _exists(target, path.parent, skill.folder):
                problem = f"there is no file {target}. {suggest(target, skill.files)}"
                yield Fault(path, number, "dead link", problem.strip())


def _local_links(text: str, *, is_manifest: bool) -> Iterator[tuple[int, str]]:
    """Yield each file that a page names, with the line. A link within code is only an example."""
    in_code = False
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith(("```", "~~~")):
            in_code = not in_code
        links = [] if in_code else _LINK.findall(re.sub(r"`[^`]*`", "", line))
        if is_manifest:
            links += _BUNDLED.findall(line)
        for target in dict.fromkeys(unquote(link.partition("#")[0]) for link in links):
            if not re.match(r"\w+:|/|\$|\{", target):
                yield number, target


def _exists(target: str, *folders: Path) -> bool:
    try:
        return any((folder / target).exists() for folder in folders)
    except (OSError, ValueError):
        return False


def _overlaps(library: SkillLibrary) -> Iterator[Fault]:
    index = Index()
    skills = list(library.skills.values())
    for number, skill in enumerate(skills):
        for other in (skills[n] for n, _ in index.nearest(skill.description, 3)):
            if alike(skill.description, other.description, OVERLAP):
                problem = f"the descriptions of `{skill.name}` and `{other.name}` are nearly the same."
                yield Fault(skill.path, 1, "overlap", f"{problem} Merge them, or say how they differ.")
        index.add(number, skill.description)


def _without_manifest(library: SkillLibrary) -> Iterator[Fault]:
    known = [*(skill.path for skill in library.skills.values()), *(fault.path for fault in library.faults)]
    if all(path.parent != library.root for path in known):
        holders = {parent for path in known for parent in path.parents}
        for folder in library.root.iterdir():
            if folder.is_dir() and folder not in holders and not folder.name.startswith((".", "_")):
                yield Fault(folder, None, "format", f"this folder has no {MANIFEST}, so it is no skill.")


def _resolver(library: SkillLibrary) -> Iterator[Fault]:
    if not (path := library.resolver):
        return
    if not library.routes:
        yield Fault(path, None, "format", f"it has no table with a row under {HEADER.splitlines()[0]}.")
    taken = {}
    for route in library.routes:
        for name in route.skills:
            if not library.find(name):
                problem = f"there is no skill `{name}`. {suggest(name, library.skills)}"
                yield Fault(path, route.line, "dead link", problem)
        for text in (route.task, *route.examples):
            first = taken.setdefault(words(text), route)
            if first.skills != route.skills:
                yield Fault(path, route.line, "overlap", f"line {first.line} routes `{text}` to another skill.")


def _unreached(library: SkillLibrary) -> Iterator[Fault]:
    """Find the skills that no route leads to. Without a resolver, every skill is reached by its description."""
    if not library.routes:
        return
    pending = [skill for route in library.routes for name in route.skills if (skill := library.find(name))]
    reached = set()
    while pending:
        skill = pending.pop()
        if skill.name not in reached:
            reached.add(skill.name)
            named = re.findall(r"(?<=[`/(\"'])[\w-]{1,64}(?=[`/)\"'])|(?<![\w-])[\w-]{1,64}(?= skill)", skill.body)
            pending += [library.skills[name] for name in named if name in library.skills]
    for skill in library.skills.values():
        if skill.name not in reached and not skill.hidden:
            problem = (
                f"nothing reaches `{skill.name}`. Give it a row in the resolver, or name it in a skill that has one."
            )
            yield Fault(skill.path, 1, "unreachable", problem)
