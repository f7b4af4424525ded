"""Harbor's tasks in real containers, on the tests' own Podman."""

import subprocess

import pytest

from fleetable.core.errors import InputError, Stopped
from fleetable.core.tasks import run_blocking
from fleetable.fleets.harbor.verifier import Verdict, combined
from fleetable.study.run.solutions import check_solutions
from fleetable.study.spec.design import Design
from tests.support.podman import IMAGE
from tests.support.server import call, error, in_order
from tests.support.studies import replays

PREBUILT = f'[environment]\ndocker_image = "{IMAGE}"\n'
SERVE = "mkdir -p /www; echo up > /www/index.html; httpd -p 8000 -h /www"


def passes_if(condition):
    return f"#!/bin/sh\nif {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


@pytest.fixture
def harbor(study):
    def make(tasks, script=None, **settings):
        bench = study(script, tools=["bash"], **{"sandbox": {"kind": "podman"}} | settings)
        del bench.settings["scorers"], bench.settings["dataset"]
        for name, files in tasks.items():
            defaults = {"task.toml": PREBUILT, "instruction.md": f"Do {name}.", "tests/test.sh": passes_if("true")}
            for path, text in (defaults | files).items():
                if text is not None:
                    bench.write(f"tasks/{name}/{path}", text)
        return bench.set(task={"harbor": "tasks"})

    return make


@pytest.fixture
def engine(podman, monkeypatch):
    """Gives the names of the containers that are left."""
    for name, value in podman.items():
        monkeypatch.setenv(name, value)

    def left():
        return subprocess.check_output(["podman", "ps", "--all", "--format={{.Names}}"], text=True).split()

    before = set(left())
    return lambda: sorted(set(left()) - before)


def test_the_task_sets_the_folder_variables_and_limits_and_a_service_outlives_a_timeout(harbor, engine):
    task = {
        "task.toml": f"""{PREBUILT}workdir = "/app"\nmemory_mb = 64\ncpus = 1\nenv = {{ A = "${{GIVEN}}", B = "${{HOME:-b}}" }}
            [verifier.env]\nWANTED = "up"\n""",
        "environment/seed.txt": "seeded",
        "tests/test.sh": """\
            #!/bin/sh
            served=0; [ "$(wget -qO- 127.0.0.1:8000)" = "$WANTED" ] && served=1
            echo "{\\"other\\": 0.5, \\"reward\\": $served}" > /logs/verifier/reward.json
            """,
    }
    look = "echo $PWD $A $B $(cat seed.txt) ${WANTED:-hidden}"
    look += " $(cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null)"
    script = in_order(call("bash", command=f"{SERVE}; {look}"), call("bash", command="sleep 60", timeout=1), "Done.")
    bench = harbor({"serve": task}, script, sandbox={"kind": "podman", "env": {"GIVEN": "a"}}).run()
    assert bench.results()[0].split() == ["/app", "a", "b", "seeded", "hidden", str(64 << 20)]
    assert bench.only()["scores"] == {"reward": 1, "reward.other": 0.5}
    assert engine() == []
    assert replays(bench)


def test_a_separate_verifier_sees_the_artifacts_alone(harbor, engine):
    task = {
        "task.toml": f'artifacts = ["/out/answer"]\n{PREBUILT}[verifier]\nenvironment_mode = "separate"\n',
        "tests/Dockerfile": f"FROM {IMAGE}\nCOPY . /tests/\n",
        "tests/test.sh": passes_if("grep -q 42 /out/answer && test -f /logs/artifacts/note && ! test -e /out/other"),
    }
    script = in_order(
        call("bash", command="mkdir /out; echo 42 > /out/answer; touch /out/other /logs/artifacts/note"), ""
    )
    assert harbor({"apart": task}, script).run().only()["scores"] == {"reward": 1}
    assert engine() == []


def test_the_tasks_users_and_times_hold_and_an_agent_out_of_time_is_scored(harbor, engine):
    toml = f"""{PREBUILT}[agent]\nuser = 7\ntimeout_sec = 0.5\n[verifier]\nuser = 8\ntimeout_sec = SECONDS
        [[verifier.collect]]\ncommand = "cp /logs/agent/who /logs/verifier/who"\n"""
    tasks = {
        "quick": {
            "task.toml": toml.replace("SECONDS", "60"),
            "tests/test.sh": passes_if('[ "$(cat /logs/verifier/who) $(id -u)" = "7 8" ]'),
        },
        "slow": {"task.toml": toml.replace("SECONDS", "1"), "tests/test.sh": passes_if("sleep 60")},
    }
    bench = harbor(tasks, lambda seen: call("bash", command="id -u > /logs/agent/who; sleep 0.3")).run()
    assert [(trial["outcome"], trial["scores"]["reward"]) for trial in bench.trials()] == [
        ("time_limit", 1),
        ("time_limit", 0),
    ]
    assert engine() == []


def test_each_step_has_a_new_agent_and_a_low_reward_ends_the_task(harbor, engine, server):
    task = {
        "task.toml": f"""{PREBUILT}workdir = "/app"
            [[steps]]\nname = "one"\nmin_reward = 1\n[[steps]]\nname = "two"\nmin_reward = 1\n[[steps]]\nname = "three"\n""",
        "instruction.md": None,
        "tests/test.sh": passes_if("test -f one"),
        "steps/one/instruction.md": "touch one",
        "steps/two/instruction.md": "cat ready; ls /tests; echo 1 > /logs/verifier/reward.json",
        "steps/two/workdir/setup.sh": "echo set up > ready",
        "steps/two/tests/test.sh": passes_if("test -f two"),
        "steps/three/instruction.md": "never asked",
    }
    bench = harbor({"steps": task}, lambda seen: "Done." if seen.turn else call("bash", command=seen.task)).run()
    assert bench.only()["scores"] == {"reward": 0.5}
    assert [seen.turn for seen in server.requests] == [0, 1, 0, 1]
    assert server.requests[-1].last.startswith("set up\nls: /tests: No such file")


def test_compose_services_are_healthy_and_known_by_name(harbor, engine):
    compose = f"""
        services:
          main:
            depends_on: {{api: {{condition: service_healthy}}}}
          api:
            image: {IMAGE}
            environment: ["WORD=${{WORD:-up}}"]
            command: [sh, -c, "sleep 1; mkdir /www; echo $$WORD > /www/index.html; httpd -f -p 8000 -h /www"]
            expose: ["8000"]
            healthcheck: {{test: [CMD, wget, -qO-, "127.0.0.1:8000"], interval: 1s, retries: 30}}
        """
    task = {"environment/docker-compose.yaml": compose, "tests/test.sh": passes_if("grep -q up /got")}
    bench = harbor({"two": task}, in_order(call("bash", command="wget -O /got http://api:8000"), "Done.")).run()
    assert bench.only()["scores"] == {"reward": 1}, (bench.only()["error"], bench.results())
    assert engine() == []


@pytest.mark.parametrize("is_stopped_meanwhile", [False, True])
def test_a_service_survives_a_stop_of_the_run_or_the_trial_gets_no_score(harbor, engine, server, is_stopped_meanwhile):
    task = {"tests/test.sh": passes_if("wget -qO /dev/null 127.0.0.1:8000")}
    bench = harbor({"serve": task}, in_order(call("bash", command=f"{SERVE} -f", background=True), error(401)))
    with pytest.raises(Stopped):
        bench.run()
    if is_stopped_meanwhile:
        subprocess.run(["podman", "kill", *engine()], check=True, capture_output=True)
    server.script = lambda seen: "Done."
    assert bench.run().only()["scores"] == {"reward": None if is_stopped_meanwhile else 1}


def test_a_container_with_no_service_is_stopped_with_the_run_and_its_files_stay(harbor, engine, server):
    bench = harbor({"idle": {"tests/test.sh": passes_if("test -f /done")}})
    server.script = in_order(call("bash", command="touch /done"), error(401))
    with pytest.raises(Stopped):
        bench.run()
    assert set(engine()).isdisjoint(subprocess.check_output(["podman", "ps", "--format={{.Names}}"], text=True).split())
    server.script = lambda seen: "Done."
    assert bench.run().only()["scores"] == {"reward": 1}


def test_check_names_tasks_whose_solution_fails_or_that_need_none(harbor, engine):
    tests = {"tests/test.sh": passes_if("test -f /done")}
    offline = "#!/bin/sh\necho Could not resolve host: # pip install pytest\nfalse && pip install pytest\npytest\n"
    tasks = {
        "sound": tests | {"solution/solve.sh": "#!/bin/sh\ntouch /done"},
        "backwards": {"tests/test.sh": passes_if("! test -f /done"), "solution/solve.sh": "#!/bin/sh\ntouch /done"},
        "offline": {"tests/test.sh": offline + "echo 0 > /logs/verifier/reward.txt"},
    }
    found = run_blocking(check_solutions(Design.load(harbor(tasks).path)))
    assert {item.item: item.problems for item in found.items} == {
        "sound": [],
        "backwards": ["its solution fails", "doing nothing passes"],
        "offline": ["its solution got no score", "doing nothing got no score"],
    }
    assert "could not install" in found.items[1].empty.reason
    assert engine() == []


def test_a_task_that_cannot_run_is_set_aside_by_name(harbor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not for a sandbox")
    compose = "environment/docker-compose.yaml"
    reasons = {
        "can't be read": {"task.toml": "[broken"},
        "GPU": {"task.toml": f"{PREBUILT}gpus = 1"},
        "windows": {"task.toml": f'{PREBUILT}os = "windows"'},
        "OPENAI_API_KEY": {"task.toml": PREBUILT + 'env = { KEY = "${OPENAI_API_KEY}" }'},
        "test.sh": {"tests/test.sh": None},
        "instruction.md": {"instruction.md": None},
        "Dockerfile": {"task.toml": ""},
        "privileged": {compose: "services: {main: {privileged: true}}"},
        "named volumes": {compose: "services: {main: {volumes: ['./data:/data']}}"},
        "depends_on": {compose: "services: {main: {depends_on: [absent]}}"},
    }
    design = Design.load(harbor({"fine": {}} | {f"t{n}": files for n, files in enumerate(reasons.values())}).path)
    assert [item.id for item in design.items] == ["fine"]
    set_aside = design.settings.task.read(design.folder, {})[1]
    assert [word for n, word in enumerate(reasons) if word not in set_aside[f"t{n}"]] == []


def test_as_a_plain_data_set_a_task_that_needs_its_settings_is_set_aside(harbor, caplog):
    tasks = {
        "fine": {},
        "apart": {"task.toml": '[verifier]\nenvironment_mode = "separate"'},
        "steps": {"task.toml": '[[steps]]\nname = "one"'},
        "two": {"environment/docker-compose.yaml": "services: {}"},
    }
    dataset = {"path": "tasks", "id": "id", "input": "instruction"}
    bench = harbor(tasks).set(task=None, dataset=dataset, scorers=[{"kind": "command", "run": "true"}])
    assert [item.id for item in Design.load(bench.path).items] == ["fine"]
    assert all(f"The task {name} is set aside" in caplog.text for name in ("apart", "steps", "two"))


@pytest.mark.parametrize(
    ("strategy", "last", "expected"),
    [("mean", {"a": 0, "b": 1}, {"a": 0.5, "b": 0.5}), ("final", {"a": 0}, {"a": 0}), ("mean", None, None)],
)
def test_the_steps_rewards_are_combined_as_the_task_says(strategy, last, expected):
    assert combined([Verdict({"a": 1}, ""), Verdict(last, "")], strategy).rewards == expected


def test_an_engine_that_does_not_work_is_refused_before_any_task(harbor, monkeypatch, server):
    bench = harbor({"fine": {}}).write("bin/podman", "#!/bin/sh\necho It is down.; exit 1")
    (bench.path / "bin/podman").chmod(0o755)
    monkeypatch.setenv("PATH", str(bench.path / "bin"), prepend=":")
    for start in (bench.run, lambda: run_blocking(check_solutions(Design.load(bench.path)))):
        with pytest.raises(InputError, match=r"(?s)It is down.*sandbox\.kind"):
            start()
    assert server.count == 0


def test_a_sandbox_that_has_no_containers_is_refused(harbor):
    with pytest.raises(InputError, match="need containers"):
        harbor({"fine": {}}, sandbox="bubblewrap").run()
