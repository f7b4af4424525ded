"""Follows a page as a person would: saves its files, types its commands, and compares their output with the page's."""

import json
import os
import subprocess

from tests.support.commands import command
from tests.support.snippets.checks import merged, read_yaml

_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{who}_{what}": "ada" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


class Reader:
    def __init__(self, home, server):
        self.home, self.server = home, server
        self.printed = {}
        """What each command printed when it last ran, by its words."""
        self.latest = ""

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def edit(self, name, changes):
        self.write(name, json.dumps(merged(read_yaml((self.home / name).read_text()), changes)))

    def save(self, snippet):
        if snippet.is_edit:
            self.edit(snippet.file, read_yaml(snippet.text))
        else:
            self.write(snippet.file, snippet.text)

    def type(self, words, status=0):
        if words[0] == "fleetable":
            self.latest = command(*words[1:], status=status)
        else:
            assert words[0] in ("git", "mkdir"), "Run this program here, or say in NOT_RUN why it can't be run."
            done = subprocess.run(words, env=os.environ | _GIT, capture_output=True, text=True)
            assert done.returncode == status, done.stderr
            self.latest = done.stdout
        self.printed[" ".join(words)] = self.latest

    def compare(self, shown):
        """The latest command printed the lines that the page shows, in their order. A line `…` stands for others."""
        printed = iter(_lines(self.latest))
        for line in _lines(shown):
            assert line in printed, f"The page shows\n{line}\nand the command printed\n{self.latest}"


def _lines(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip(" …─")]
