"""Records the public surface of the fleetable that this interpreter has installed.

    PYTHON -m tests.released.record_surface NAME [PART...]

The result goes to stored/NAME/surface/.
"""

import json
import os
import shlex
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from fleetable import FleetableError
from fleetable.cli import app
from tests.released.cases import environment
from tests.released.surface import Place
from tests.released.surface.parts import PARTS
from tests.support.server import ScriptedServer

STORED = Path(__file__).with_name("stored")


def record(names, folder, printed):
    def run(line, status=0):
        try:
            code = app(shlex.split(line), standalone_mode=False) or 0
        except FleetableError as error:
            print(error, file=sys.stderr)
            code = error.exit_status
        assert code == status, f"`{line}` exited with {code}."
        return printed.read()

    for name in names:
        with tempfile.TemporaryDirectory() as root, chdir(root), closing(ScriptedServer()) as server:
            os.environ.update(environment(server, Path(root)))
            found = PARTS[name](Place(Path(root), server, run))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(found, indent=1) + "\n")


def main(release, *names):
    with tempfile.NamedTemporaryFile() as output, open(output.name) as printed:
        os.dup2(output.fileno(), 1)  # Commands write their results to the descriptor, not to sys.stdout.
        record(names or PARTS, STORED / release / "surface", printed)


if __name__ == "__main__":
    main(*sys.argv[1:])
