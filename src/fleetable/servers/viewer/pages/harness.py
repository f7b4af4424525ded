"""This page lists a grown harness's versions."""

from fleetable.servers.viewer.visit import NotFound, Page, Visit


def page(visit: Visit) -> Page:
    versions = {str(version["number"]): version for version in visit.snapshot.versions}
    if not versions:
        raise NotFound("This study has grown no harness. `fleetable grow` does that.")
    current = next(number for number, version in versions.items() if version["current"])
    version = versions[visit.choice("version", versions, current)]
    arms = [name for name, arm in visit.snapshot.design.arms.items() if arm.id == version["arm"]]
    return Page("harness", {"versions": list(versions.values()), "version": version, "arms": arms})
