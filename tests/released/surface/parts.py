"""Each part of the surface, by the name of its file in stored/RELEASE/surface/."""

from functools import partial

from tests.released.surface import commands, names, outputs, servers, settings

PARTS = {
    "commands": commands.describe,
    "names": names.describe,
    "settings": settings.describe,
    "viewer": servers.viewer,
    "gateway": servers.gateway,
    "funnel_server": servers.funnel_server,
    "mcp_server": servers.mcp_server,
    **{f"json_{tour.__name__}": partial(outputs.describe, tour) for tour in outputs.TOURS},
}
