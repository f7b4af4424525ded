"""What a tool call does, as far as its name and arguments tell: which files it changes, and whether it runs tests."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fleetable.core.items import cell_text
from fleetable.scoring.detectors.turns import Action

MAX_COMMAND = 20_000
"""Only this many characters of a command are read."""

_TARGETS = ("path", "file_path", "filename", "file", "key", "setting")
_CHANGES = "write|edit|editor|replace|create|delete|remove|patch|update|append|save|set|put"
_READS = "read|get|list|fetch|search|view"
_TESTING = "tests?|pytest|checks?|verify|submit"
_PATCHED = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)", re.MULTILINE)
_RUNNERS = re.compile(r"py\.?test|tox|nox|jest|vitest|mocha|rspec|ctest|phpunit|bats|unittest")
_LAUNCHERS = re.compile(r"python[\d.]*|node|bash|sh|ruby|npm|npx|yarn|pnpm|go|cargo|make|mvn|gradlew?|dotnet|swift")
_WRAPPERS = frozenset(("sudo", "env", "time", "timeout", "nice", "uv", "poetry", "run", "exec", "then", "do"))
_HEREDOC = re.compile(r"<<-? ?['\"]?(\w{1,40})['\"]?([^\n]{0,500})\n.*?(?:\n\t*\1(?=\n|\Z)|\Z)", re.DOTALL)


class Change(NamedTuple):
    target: str
    new: str | None = None
    """The text that it puts there, if that is known."""
    old: str | None = None
    """The text that an edit replaces. Without it, `new` is the whole file."""
    deletes: bool = False


def has_word(name: str, words: str) -> bool:
    """Match whole words of a name: `sendMessage` holds `send`, and `postgres` no `post`."""
    return any(re.fullmatch(words, word, re.I) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def speaks(action: Action) -> bool:
    sends = has_word(action.name, "message|post|say|speak|send|submit|report|finish|answer|reply")
    return sends and not has_word(action.name, _READS)


def changes(action: Action) -> list[Change]:
    given = action.arguments
    if patched := _patched(action):
        return patched
    target = next((given[key] for key in _TARGETS if isinstance(given.get(key), str)), None)
    if target is None:
        return [change for words in _commands(action) for change in _shell_changes(words)]
    if not has_word(action.name, _CHANGES) or given.get("command") == "view":
        return []
    if isinstance(edits := given.get("edits"), list) and edits:
        parts = [given, *edits] if given.get("old") else edits
        each = [
            Action(action.name, {**part, "path": target, "edits": None}) for part in parts if isinstance(part, dict)
        ]
        return [change for edit in each for change in changes(edit)]
    new = _text(action, "content", "new", "new_str", "new_string", "file_text", "text", "value")
    old = "" if "append" in action.name else _text(action, "old", "old_str", "old_string")
    return [Change(normal_path(target), new, old, has_word(action.name, "delete|remove"))]


def _patched(action: Action) -> list[Change]:
    """Find the changes made by Codex's `apply_patch`, which is a tool or a command."""
    if "apply_patch" not in f"{action.name} {_command(action)}":
        return []
    found = _PATCHED.findall("\n".join([_command(action), _text(action, "input", "patch", "unreadable") or ""]))
    return [Change(normal_path(path.strip()), old="", deletes=how == "Delete") for how, path in found]


def target_of(action: Action) -> str | None:
    target = _text(action, *_TARGETS)
    return normal_path(target) if target else None


def runs_tests(action: Action) -> bool:
    if commands := _commands(action):
        checks_inline = "assert " in cell_text(action.arguments) and not changes(action)
        return checks_inline or any(map(_is_test_command, commands))
    return has_word(action.name, _TESTING) and not has_word(action.name, f"{_CHANGES}|{_READS}")


def normal_path(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def _text(action: Action, *keys: str) -> str | None:
    return next((cell_text(action.arguments[key]) for key in keys if key in action.arguments), None)


def _command(action: Action) -> str:
    given = action.arguments.get("command") or action.arguments.get("cmd")
    if isinstance(given, list):  # as in ["bash", "-lc", "pytest"]
        given = given[-1] if given[1:2] in (["-c"], ["-lc"]) else shlex.join(map(cell_text, given))
    return given if isinstance(given, str) else ""


def _commands(action: Action) -> list[list[str]]:
    return _split(_command(action)[:MAX_COMMAND])


@lru_cache(1024)  # shlex is slow, and every rule asks.
def _split(command: str) -> list[list[str]]:
    """Split a command line into the words of each simple command, with its redirections."""
    text = re.sub(r"(?<=\s)\d(?=>)", "", _HEREDOC.sub(r"\2", command))  # `2>` names no file 2.
    lexer = shlex.shlex(text, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip("();|&\n"):
                commands.append([])
            elif commands[-1] or not (word in _WRAPPERS or re.match(r"\w+=|\d+s?$|-", word)):
                commands[-1].append(word)
    except ValueError:  # A quote was left open. The shell ran what came before its line.
        pass
    return list(filter(None, commands))


def _is_test_command(words: list[str]) -> bool:
    program = words[0].rpartition("/")[2]
    named = [word.rpartition("/")[2] for word in words[1:4]] if _LAUNCHERS.fullmatch(program) else []
    if "/" in words[0]:
        named.append(program)
    return bool(_RUNNERS.fullmatch(program)) or any(_RUNNERS.fullmatch(w) or has_word(w, _TESTING) for w in named)


def _shell_changes(words: list[str]) -> Iterator[Change]:
    plain = []
    for before, word in zip(["", *words], words, strict=False):
        if before in (">", ">>", "&>", ">|"):
            if word != "/dev/null" and not _is_test_command(words):  # What a test run prints is no work.
                echoed = " ".join(plain[1:]) if words[0] in ("echo", "printf") else None
                yield Change(normal_path(word), echoed, "" if before == ">>" else None)
        elif not word.startswith(("-", "<", ">", "&")) and before not in ("<", ">&"):
            plain.append(word)
    if plain[:2] in (["git", "rm"], ["git", "mv"]):
        del plain[0]
    program, *names = plain or [""]
    in_place = program in ("sed", "perl") and any(re.match(r"-[a-zA-Z]{0,3}i|--in-place", word) for word in words)
    if program in ("rm", "unlink", "mv"):
        yield from (Change(normal_path(name), deletes=True) for name in (names[:-1] if program == "mv" else names))
    if program in ("mv", "cp"):
        yield from (Change(normal_path(name)) for name in names[-1:])
    if in_place or program in ("tee", "truncate"):
        files = names[1:] if in_place else names  # An editor's first argument is its script.
        yield from (Change(normal_path(name), old="") for name in files)
