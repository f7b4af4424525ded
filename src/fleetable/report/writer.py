"""The one writer of reports. A report is a self-contained page, its plots as files, and its figures as JSON."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from fleetable.core.files import write_whole
from fleetable.report import numbers

if TYPE_CHECKING:
    from jinja2 import Template
    from matplotlib.figure import Figure

Draw = Callable[[], "Figure | None"]
"""Draws one plot, or gives None if there is nothing to show."""


@dataclass(frozen=True)
class ReportFiles:
    """Where one kind of report goes, and what its page is made from."""

    page: str
    data: str
    package: str
    """The package whose `templates` folder holds the page's template."""
    template: str

    def is_current(self, folder: Path, data: object) -> bool:
        """Whether the folder already holds the report of these figures."""
        path = folder / self.data
        return (folder / self.page).is_file() and path.is_file() and path.read_bytes() == _as_json(data)

    def write(self, folder: Path, data: object, plots: Mapping[str, Draw], **values: Any) -> Path:
        """Write the report, and return its page. The template gets `values`, `numbers`, and the plots as `images`."""
        from fleetable.report.drawing import FORMATS, render

        images = {}
        for name, draw in plots.items():
            files = render(draw)
            for extension in FORMATS:
                if files:
                    write_whole(folder / f"{name}.{extension}", files[extension])
                else:
                    (folder / f"{name}.{extension}").unlink(missing_ok=True)
            if files:
                images[name] = base64.b64encode(files["svg"]).decode()
        write_whole(
            folder / self.page,
            load_template(self.template, self.package).render(values, images=images, numbers=numbers),
        )
        write_whole(folder / self.data, _as_json(data))  # this comes last, so that half a report is never current
        return folder / self.page


def load_template(name: str, package: str = "fleetable.report") -> "Template":
    """Load a page's template. A name that it is not given is an error, so that a rename can't quietly empty a page."""
    import jinja2

    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("fleetable.report")])
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return pages.get_template(name)


def _as_json(data: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(data))
