"""The former home of `report.study`, until its last caller has moved."""

from pathlib import Path
from typing import Any

from fleetable.report.study import update_report


def write_report(analysis: Any) -> Path:
    return update_report(analysis, analysis.comparison)
