import os
import stat

import pytest

from fleetable import InputError, Stopped
from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.sandbox.mirror import Change, Mirror
from fleetable.sandbox.settings import SandboxSettings
from fleetable.sandbox.workspace import Workspace
from tests.support.extending import Machines, examples
from tests.support.server import call, in_order
from tests.support.studies import sums

FAILING = """
import pathlib
import fleetable
from ssh import Ssh

class Failing(Ssh):
    stops: bool = False

    async def exec(self, argv, stdin=b""):
        if argv[-1] == "fail" and not pathlib.Path(__file__).with_name("mended").exists():
            raise fleetable.Stopped("The quota is spent.") if self.stops else ConnectionError("gone")
        return await super().exec(argv, stdin)
"""


@pytest.fixture
def machines(tmp_path):
    return Machines(tmp_path / "machines")


@pytest.fixture
def remote(study, machines):
    """A study whose agent makes these calls in the remote sandbox of the docs."""

    def make(*calls, box=None, options=None, **settings):
        sandbox = {"kind": "ssh.py:Ssh", "options": {"login": machines.login} | (options or {})} | (box or {})
        tools = ["bash", "read_file", "write_file", "edit_file"]
        bench = study(in_order(*calls, "1"), items=sums(1), tools=tools, sandbox=sandbox, **settings)
        return bench.write("ssh.py", examples()["acme/ssh.py"]).write("failing.py", FAILING)

    return make


@pytest.fixture
async def workspace(tmp_path, machines):
    (tmp_path / "ssh.py").write_text(examples()["acme/ssh.py"])
    settings = SandboxSettings(kind="ssh.py:Ssh", options={"login": machines.login}, env={"NAME": "a b"})
    made = Workspace(settings, Folder(tmp_path), tmp_path / "home", Row(), "")
    yield made
    await made.discard()


def test_tools_setup_mounts_and_hidden_tests_work_on_another_machine(remote, machines):
    bench = remote(
        call("edit_file", path="code.txt", old="wrong", new="right"),
        call("write_file", path="new/file.txt", content="é\n"),
        call("bash", command="cat code.txt new/file.txt built/mark /data/fact; ls check.sh; echo more > built/mark"),
        box={
            "setup": "grep wrong code.txt && mkdir built && echo set > built/mark && touch /tool",
            "mounts": {"/data": "data"},
        },
        workspace="start",
        scorers=[{"kind": "command", "files": "hidden", "run": "sh check.sh", "reward": "/logs/reward.txt"}],
    )
    bench.write("start/code.txt", "wrong\n").write("data/fact", "mounted\n")
    checks = 'test -e /tool && grep right code.txt && grep more built/mark && grep 1 "$FLEETABLE_ANSWER"'
    bench.write("hidden/check.sh", f"{checks} && echo 0.5 > /logs/reward.txt")
    assert bench.run().only()["scores"] == {"command": 0.5}
    assert bench.results()[-1].startswith("right\né\nset\nmounted\nls: cannot access 'check.sh'")
    assert not machines.running()


async def test_every_kind_of_change_comes_back_and_goes_out(workspace, machines):
    await workspace.shell(
        "mkdir -p d/e gone; echo 1 > d/e/f; echo 2 > same; echo 3 > gone/f; touch $'odd\\n name' kind"
    )
    script = "mv d moved; echo 4 > same; rm -r gone kind; ln -s /etc gone; mkdir kind; ln same hard; chmod 700 same"
    assert (await workspace.shell(script)).status == 0
    here = workspace.path
    assert sorted(os.listdir(here)) == ["gone", "hard", "kind", "moved", "odd\n name", "same"]
    assert [(here / name).read_text() for name in ("moved/e/f", "same", "hard")] == ["1\n", "4\n", "4\n"]
    assert (os.readlink(here / "gone"), (here / "kind").is_dir()) == ("/etc", True)
    assert stat.S_IMODE((here / "same").stat().st_mode) == 0o700

    (here / "hard").unlink()
    (here / "kind" / "local").write_text("from here\n")
    assert (await workspace.shell("cat kind/local; test -e hard")) == (1, b"from here\n", "")
    (machine,) = machines.running()
    assert (machine / "workspace/kind/local").stat().st_ino != (here / "kind/local").stat().st_ino


async def test_a_command_gets_its_input_and_variables_and_stays_within_its_limits(workspace):
    assert await workspace.run(["sh", "-c", 'cat; echo "$NAME" >&2; exit 3'], b"\xff\0") == (3, b"\xff\0a b\n", "")
    slow = await workspace.shell("echo begun > file; echo said; sleep 100", 1)
    assert (slow.killed, slow.text, (workspace.path / "file").read_text()) == (
        "timed out after 1 s",
        "said\n",
        "begun\n",
    )
    assert (await workspace.shell("yes")).killed == "wrote more than 8,000,000 bytes"
    assert await workspace.shell("sleep 100 & echo left") == (0, b"left\n", "")


def test_a_harness_is_spawned_on_the_other_machine(remote, machines):
    harness = "import os\ndef run(task, env):\n    return env.ask(task) if os.path.isdir('/fleetable-sync') else 'here'"
    assert remote(fleet="harness").write("harness.py", harness).run().only()["output"] == "1"
    assert not machines.running()


def test_a_machine_that_fails_loses_the_trial_and_is_given_back(remote, machines):
    trial = remote(call("bash", command="fail"), box={"kind": "failing.py:Failing"}).run().only()
    assert (trial["outcome"], trial["scores"]) == ("sandbox_error", {"numeric": None})
    assert "ConnectionError: gone (failing.py:11)" in trial["error"]
    assert not machines.running()


def test_a_paused_run_goes_on_with_its_files_on_a_new_machine(remote, server):
    calls = [call("bash", command=text) for text in ("echo kept > file", "fail", "cat file /made")]
    box = {"kind": "failing.py:Failing", "setup": "echo again > /made", "snapshots": True}
    bench = remote(*calls, box=box, options={"stops": True})
    with pytest.raises(Stopped, match="quota"):
        bench.run()
    assert bench.write("mended", "").run().results()[-1].strip() == "kept\nagain"
    assert server.count == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"options": {"logon": 1}}, "`sandbox.options.logon`: unknown key. Did you mean `login`"),
        ({"options": {"login": 1}}, "`sandbox.options.login`: should be a valid list"),
        ({"options": {"login": ["false"]}}, "The sandbox doesn't work here"),
        ({"fleet": {"kind": "command", "command": "true"}}, "its sandbox can't be remote"),
    ],
)
def test_a_remote_sandbox_that_cannot_work_is_refused_before_any_call(remote, server, changes, message):
    with pytest.raises(InputError, match=message):
        remote(**changes).run()
    assert server.count == 0


@pytest.mark.parametrize("path", ["../outside/file", "link/file", "..", "{outside}/file"])
def test_changes_from_another_machine_cannot_leave_their_folder(tmp_path, path):
    (outside := tmp_path / "outside").mkdir()
    link = Change("link", stat.S_IFLNK, 0, bytes(outside))
    with pytest.raises(OSError, match="leads out of its folder"):
        Mirror(tmp_path / "work").apply([link, Change(path.format(outside=outside), stat.S_IFREG | 0o644, 0, b"text")])
    assert not list(outside.iterdir())


def test_a_backend_with_only_a_command_line_still_works(study):
    backend = """
        import types
        import fleetable

        class Here(fleetable.Backend):
            def command(self, argv):
                env = {"PATH": "/usr/bin:/bin", "MARK": "mine"}
                return types.SimpleNamespace(argv=argv, env=env, cwd=self.root / "work", pass_fds=())
    """
    bench = study(in_order(call("bash", command="echo $MARK"), "1"), items=sums(1), tools=["bash"], sandbox="b.py:Here")
    assert bench.write("b.py", backend).run().results()[0].strip() == "mine"
