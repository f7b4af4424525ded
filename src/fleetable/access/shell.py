"""What a shell command would do, as far as its syntax tree tells. A chain is as dangerous as its worst part."""

import re
from functools import cache
from typing import Any, NamedTuple

MAX_PARSED = 20_000
UNKNOWN = "?"

# These have no option that writes a file or runs another program, as find, sed, sort and git have.
_READERS = re.compile("basename|cat|cmp|comm|cut|dirname|du|echo|grep|head|ls|nl|pwd|stat|tail|tr|true|wc")
_PLAIN = re.compile(
    "program|list|pipeline|redirected_statement|command|command_name|word|number"
    "|string|string_content|raw_string|concatenation|comment|file_descriptor"
)


class Shell(NamedTuple):
    programs: list[str]
    """The programs' names. One that is only known when the command runs is `UNKNOWN`."""
    read_only: bool


@cache
def _parser() -> Any:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def read_shell(command: str) -> Shell:
    """Find the programs that a command would run, and whether it can only read."""
    if len(command) > MAX_PARSED:
        return Shell([UNKNOWN], False)
    root = _parser().parse(command.encode(errors="replace")).root_node
    programs = set()
    if root.has_error or _may_be_misparsed(command):
        programs.add(UNKNOWN)
    read_only = True
    pending = [root]
    while pending:
        node = pending.pop()
        pending += node.named_children
        if node.type == "command_name":
            programs.add(_program(node.text.decode()))
        if not _is_harmless(node):
            read_only = False
    return Shell(sorted(programs), read_only and all(map(_READERS.fullmatch, programs)))


def _may_be_misparsed(command: str) -> bool:
    """The parser and bash disagree on some control characters, and on a line that is continued inside a word."""
    return "\\\n" in command or not all(character.isprintable() or character in "\n\t" for character in command)


def _program(name: str) -> str:
    is_literal = all(character.isalnum() or character in "/._+-" for character in name)
    return name.rpartition("/")[2] if is_literal else UNKNOWN


def _is_harmless(node: Any) -> bool:
    if node.type == "file_redirect":
        return _only_reads(node)
    if node.type == "command_name" and b"/" in node.text:
        return False  # ./cat is whatever the agent made it
    return bool(_PLAIN.fullmatch(node.type))


def _only_reads(redirect: Any) -> bool:
    text = "".join(redirect.text.decode().split()).lstrip("0123456789")
    return text in (">/dev/null", "&>/dev/null", ">&1", ">&2")
