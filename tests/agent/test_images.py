"""Images in tool results, and under a context policy."""

import pytest

from fleetable import Image, Stopped
from fleetable.agent.tools.function import as_result
from tests.support.images import images_sent, picture
from tests.support.server import Say, call, error, in_order
from tests.support.studies import replays, sums

TOOLS = '''
    import fleetable, PIL.Image

    def look(shade: int):
        """Take a screenshot."""
        return [f"Page {shade}.", PIL.Image.new("RGB", (900, 900), (shade, 0, 0))]

    def broken():
        """Take none."""
        return fleetable.Image.of(b"no image")
'''
MCP_SERVER = f'''
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Image

    server = MCPServer("camera")

    @server.tool(structured_output=False)
    def snap():
        """Take a photo."""
        return ["Here.", Image(data=bytes.fromhex("{picture("red").hex()}"), format="png")]

    server.run()
'''


def shot(shade):
    return picture((shade, 0, 0), (900, 900))


def test_an_image_inside_a_tools_json_is_shown_at_its_marker():
    image = Image.of(picture("red"))
    result = as_result({"title": "Home", "screenshot": image})
    assert (result.content, result.images) == (f'{{"title":"Home","screenshot":"{image.marker}"}}', (image,))


def test_an_mcp_servers_image_reaches_the_model_and_a_broken_one_is_an_error_that_says_so(study, server):
    tools = [{"mcp": {"command": ["python", "camera.py"]}}, "t.py:broken"]
    bench = study(in_order(call("snap"), call("broken"), "1"), items=sums(1), tools=tools)
    bench.write("camera.py", MCP_SERVER).write("t.py", TOOLS).run()
    assert images_sent(server.requests[-1].body) == [picture("red")]
    assert bench.results()[1].startswith("The tool's image can't be shown: this is not a PNG")


def test_a_run_that_goes_on_sends_the_images_that_the_journal_holds(study, server):
    bench = study(in_order(call("look", shade=1), error(401)), items=sums(1), tools=["t.py:look"]).write("t.py", TOOLS)
    with pytest.raises(Stopped):
        bench.run()
    server.script = lambda seen: "1"
    assert bench.run().only()["calls"] == 2
    assert (server.count, images_sent(server.requests[-1].body)) == (3, [shot(1)])


@pytest.mark.parametrize("kind", ["cliff", "window", "summary"])
def test_a_context_policy_drops_old_images_before_any_text_and_never_the_tasks(study, server, kind):
    def script(seen):
        """The count of tokens falls when images go, as a vendor's would."""
        calls = [("look", {"shade": seen.turn})] if seen.turn < 6 else []
        return Say("1", calls, prompt=1100 * len(images_sent(seen.body)))

    settings = {"items": [sums(1)[0] | {"photo": "a.png"}], "dataset": {"images": "photo"}, "tools": ["t.py:look"]}
    model, context = {"name": "anthropic/claude-haiku-4-5"}, {"kind": kind, "threshold": 4000, "keep_recent": 2}
    bench = study(script, protocol="messages", model=model, context=context, **settings).write("t.py", TOOLS)
    (bench.path / "a.png").write_bytes(picture("blue"))
    trial, last = bench.run().only(), server.requests[-1]
    assert images_sent(last.body) == [picture("blue"), shot(4), shot(5)]
    dropped = [f"Page {shade}.[an earlier image, dropped to save space]" for shade in range(4)]
    assert last.texts("tool") == [*dropped, "Page 4.", "Page 5."]
    assert (server.count, trial["counts"]["compactions"], len(images_sent(trial["messages"]))) == (7, 2, 7)
    assert not [name for name in trial["counts"] if name.startswith("flag:")]
    assert replays(bench)
