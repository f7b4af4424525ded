"""A skipped test says why. In CI it fails instead, unless what it lacks is nothing that could have been installed."""

import os

import pytest

NOT_INSTALLABLE = "No installation can mend this: "


def skip_for_good(reason):
    pytest.skip(NOT_INSTALLABLE + reason)


def _fail_if_avoidable(report):
    if not report.skipped or hasattr(report, "wasxfail"):
        return report
    reason = report.longrepr[2].removeprefix("Skipped").lstrip(": ")
    if reason in ("", "unconditional skip"):
        report.outcome, report.longrepr = "failed", "A test that skips must say why."
    elif os.environ.get("CI") and not reason.startswith(NOT_INSTALLABLE):
        report.outcome, report.longrepr = "failed", f"CI must install what a test needs: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_avoidable((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_avoidable((yield))
