"""The command line in this process, which saves a second of start-up on each call."""

import contextlib
import io
import json
from unittest import mock

from fleetable import FleetableError
from fleetable.cli import app
from fleetable.cli.shared import output


class Said(str):
    """Standard output, and then any error."""

    @property
    def json(self):
        return json.JSONDecoder().raw_decode(self)[0]


def command(*arguments, status=0):
    printed = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    output.console.cache_clear()
    with mock.patch.object(output, "stdout", return_value=printed), contextlib.redirect_stderr(io.StringIO()):
        try:
            code = app(list(map(str, arguments)), standalone_mode=False) or 0
        except FleetableError as error:
            code = error.exit_status
            printed.write(str(error))
        finally:
            output.console.cache_clear()
    said = Said(printed.buffer.getvalue().decode())
    assert code == status, said
    return said
