"""The examples in docs/extending.md, and a gateway of machines for its remote sandbox."""

import re
from pathlib import Path

from tests.support.studies import need

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"

# Each name gets a root of its own, with the host's programs and none of the study's folders.
_GATEWAY = """#!/bin/sh
root="$(dirname "$0")/$1"
if [ "$2" = poweroff ]; then exec rm -rf "$root"; fi
if [ ! -d "$root" ]; then
  mkdir -p "$root/tmp"
  for name in bin lib lib64; do ln -s "usr/$name" "$root/$name"; done
fi
exec bwrap --unshare-all --die-with-parent --bind "$root" / --ro-bind /usr /usr --dev /dev --proc /proc \\
  --ro-bind-try /etc/alternatives /etc/alternatives --chdir / --clearenv --setenv PATH /usr/bin /bin/sh -c "$2"
"""


def examples():
    """Each block of code of the package and its study, by the file name in its first line."""
    package = PAGE.read_text().partition("## A package")[2]
    return dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", package, re.DOTALL))


class Machines:
    def __init__(self, home):
        need("bwrap")
        self.home = home
        home.mkdir()
        (home / "login").write_text(_GATEWAY)
        (home / "login").chmod(0o755)
        self.login = [str(home / "login"), "NAME"]

    def running(self):
        return [path for path in self.home.iterdir() if path.is_dir()]
