import json

import pytest

from fleetable import InputError, Study
from fleetable.agent.tools.skills import describe
from fleetable.knowledge import resolver
from fleetable.knowledge.skills import load_library
from fleetable.study.spec.scaffold import scaffold
from tests.support.commands import command
from tests.support.server import call, in_order
from tests.support.studies import add, need, replays, sums

TABLE = """\
| Task | Skill | Examples |
|:--|---|---|
| Adding numbers | `sums` | "What is the total of 2 and 3?"; "Add these numbers; quickly" |
| Writing verse | [poems](poems/SKILL.md) | Write a sonnet |
| Small talk | none | Good morning |
"""


def manifest(name, description, body="Do it."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


GOOD = {
    "sums/SKILL.md": manifest(
        "sums", "Find the total of numbers.", "Run `sh scripts/add.sh A B`. See [more](MORE.md)."
    ),
    "sums/scripts/add.sh": "echo $(($1 + $2))\n",
    "sums/MORE.md": "Carry the one.",
    "poems/SKILL.md": manifest("poems", "Write a sonnet or a haiku."),
    "RESOLVER.md": TABLE,
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def test_only_descriptions_are_in_the_prompt_until_a_skill_is_used_and_its_scripts_run_in_the_sandbox(study, server):
    need("bwrap")
    script = in_order(
        call("use_skill", name="Sums"),
        call("use_skill", name="sums", file="MORE.md"),
        call("use_skill", name="sums", file="../../items.jsonl"),
        call("use_skill", name="sum"),
        call("bash", command="cd /skills/sums; sh scripts/add.sh 0 1; touch x 2>/dev/null || echo fixed"),
        "1",
    )
    bench = study(script, items=sums(1), tools=["bash"], skills="skills")
    write(bench.path / "skills", GOOD)
    used, more, outside, unknown, ran = bench.run().results()
    first = server.requests[0]
    assert "- sums: Find the total of numbers." in first.system
    assert "- Adding numbers: sums" in first.system
    assert not [text for text in ("add.sh", "Good morning", "total of 2") if text in json.dumps(first.body)]
    assert used.startswith("Run `sh scripts/add.sh A B`")
    assert "/skills/sums" in used
    assert (more, ran) == ("Carry the one.", "1\nfixed\n")
    assert "no such file" in outside
    assert "Did you mean `sums`?" in unknown
    assert replays(bench)
    write(bench.path / "skills", {"sums/MORE.md": "Edited."})
    with pytest.raises(InputError, match="skills: edited"):
        bench.run()


def test_an_arm_that_varies_skills_alone_gets_the_tool_and_the_control_does_not(study, server):
    bench = study(items=sums(1), vary=["skills"], arms={"skilled": {"skills": "skills"}})
    write(bench.path / "skills", GOOD)
    bench.run()
    assert sorted((seen.tools, "sums" in seen.system) for seen in server.requests) == [
        ([], False),
        (["use_skill"], True),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff---\r\nname:\xa0pdf\r\ndescription: Use when: a PDF comes up\r\n---\r\nBody\r\n",
        "---\nname: pdf\ndescription: >\n  Use when:\n  a PDF comes up\nallowed-tools: [Bash, Read]\nmetadata:\n  v: 1\n---\n\nBody",
        '\n---\nDescription: "Use when: a PDF comes up"\nargument-hint: [file] [page]\n--- \nBody',
    ],
    ids=["windows", "more keys", "no name"],
)
def test_a_skill_written_for_another_agent_loads_unchanged(tmp_path, text):
    write(
        tmp_path,
        {"documents/pdf/SKILL.md": text, "documents/pdf/examples/x/SKILL.md": "", "README.md": "", ".git/SKILL.md": ""},
    )
    (skill,) = load_library(tmp_path).skills.values()
    assert (skill.name, skill.description, skill.body) == ("pdf", "Use when: a PDF comes up", "Body")


@pytest.mark.parametrize(
    ("changes", "kind", "said"),
    [
        ({"poems/SKILL.md": manifest("poems", "x" * 1025)}, "format", "1,025 characters"),
        ({"poems/SKILL.md": manifest("verse", "Rhyme.")}, "format", "its folder's `poems`"),
        ({"poems/SKILL.md": "---\nname: poems\n---\nRhyme."}, "format", "no `description`"),
        ({"poems/SKILL.md": "Rhyme."}, "format", "should start with"),
        ({"Big_One/SKILL.md": manifest("Big_One", "Grow.")}, "format", "lower-case"),
        ({"lost/notes.md": ""}, "format", "no SKILL.md"),
        (
            {"sums/MORE.md": "\n[gone](gone.md#top) [web](https://example.com) `[a](b)`"},
            "dead link",
            "no file gone.md.",
        ),
        ({"poems/SKILL.md": manifest("poems", "Rhyme.", "```\nsh scripts/rhyme.sh\n```")}, "dead link", "rhyme.sh"),
        ({"RESOLVER.md": TABLE + "| Maps | maps | |\n"}, "dead link", "no skill `maps`"),
        ({"RESOLVER.md": TABLE + "| adding numbers | poems | |\n"}, "overlap", "line 3 routes"),
        ({"poems/SKILL.md": manifest("poems", "Find a total of the numbers.")}, "overlap", "nearly the same"),
        ({"maps/SKILL.md": manifest("maps", "Draw.")}, "unreachable", "nothing reaches `maps`"),
    ],
)
def test_lint_finds_each_kind_of_fault(tmp_path, changes, kind, said):
    assert command("skills", "lint", write(tmp_path, GOOD), "--json").json == {
        "skills": ["poems", "sums"],
        "faults": [],
    }
    faults = command("skills", "lint", write(tmp_path, changes), "--json", status=1).json["faults"]
    assert [fault["kind"] for fault in faults if said in fault["text"]] == [kind]


def test_a_skill_that_another_names_is_reached_and_a_link_out_of_the_folder_is_refused(tmp_path):
    poems = manifest("poems", "Write a sonnet.", "First use the `rhymes` skill.")
    root = write(tmp_path / "skills", GOOD | {"poems/SKILL.md": poems, "rhymes/SKILL.md": manifest("rhymes", "Rhyme.")})
    write(root, {"deploy/SKILL.md": manifest("deploy", "Ship it.\ndisable-model-invocation: true")})
    command("skills", "lint", root)
    assert ("rhymes" in (shown := describe(load_library(root))), "deploy" in shown) == (True, False)
    (root / "sums/targets").symlink_to(write(tmp_path, {"items.jsonl": ""}) / "items.jsonl")
    with pytest.raises(InputError, match="leads out of the folder"):
        load_library(root)


def test_a_row_reads_back_as_it_was_written(tmp_path):
    write(tmp_path, {"table.md": resolver.HEADER + resolver.row("a | b\nc", ["x", "y"], ["one; two", "three"])})
    assert resolver.read_routes(tmp_path / "table.md") == [("a | b c", ("x", "y"), ("one; two", "three"), 3)]


def test_routing_is_tested_by_words_and_by_a_model(tmp_path, server):
    assert command("skills", "route", write(tmp_path, GOOD), "--json").json["passed"] == 4
    server.script = lambda seen: "Hello." if "morning" in seen.task else call("use_skill", name="sums")
    model = ["--model", "openai/m", "--base-url", f"{server.url}/v1"]
    tests = command("skills", "route", tmp_path, *model, "--json", status=1).json["tests"]
    assert [(test["request"], test["chosen"]) for test in tests if not test["passed"]] == [("Write a sonnet", "sums")]
    assert "total of 2" not in server.requests[0].system


def test_make_mends_a_draft_until_its_test_means_something_and_tries_the_skill_on_other_items(study, servers):
    need("bwrap")
    draft = {"name": "Add Up", "description": "Adds: two numbers.", "instructions": "Run `sh scripts/add.sh A B`."}
    draft |= {"scripts": [{"file": "add.sh", "content": "echo $(($1 + $2))"}], "examples": ["What adds up to 5?"]}
    tests = ['[ "$(sh scripts/add.sh 2 2)" = 5 ]', "true", '[ "$(sh scripts/add.sh 2 2)" = 4 ]']
    author = servers(lambda seen: json.dumps(draft | {"test": tests.pop(0)}))
    script = lambda seen: add(seen) if seen.task == "2+1" or "add-up" in seen.system else "0"  # noqa: E731
    bench = study(script, items=sums(9), vary=["skills"], tools=["bash"], skills="skills")
    write(
        bench.path / "skills",
        {
            "art/poems/SKILL.md": GOOD["poems/SKILL.md"],
            "art/RHYMES.txt": "x",
            "RESOLVER.md": "| Task | Skill |\n|-|-|\n| Verse | poems |",
        },
    )
    flags = ["--model", "openai/big", "--base-url", f"{author.url}/v1", "--json"]
    assert "has not solved the item q1" in command(
        "skills", "make", bench.run().path, "control", "q1", *flags, status=2
    )
    command("skills", "make", bench.path, *flags)
    found = command("skills", "make", bench.path, *flags, "--run").json  # as after a stop
    assert (bench.path / "skills-with-add-up/art/RHYMES.txt").read_text() == "x"
    first, second, third = (seen.task for seen in author.requests)
    assert "[user] 2+1\n\n[assistant] 3" in first
    assert "Its test failed" in second
    assert "passes with empty scripts" in third
    versus = found["test"]["arms"]["skill-add-up"]["vs_control"]
    assert (found["item"], versus["pairs"], versus["verdict"]) == ("q2", 8, "better")
    assert command("skills", "lint", bench.path / "skills-with-add-up", "--json").json["skills"] == ["add-up", "poems"]
    command("skills", "route", bench.path / "skills-with-add-up")


def test_make_writes_nothing_if_no_draft_is_sound(study):
    bench = study(lambda seen: "1", items=sums(1), vary=["skills"]).run()
    assert "not the whole JSON" in command("skills", "make", bench.path, status=1)
    assert not [*bench.path.glob("skills*"), *bench.path.glob("arms/*")]


def test_the_example_runs_and_its_skill_is_sound(tmp_path, server):
    need("bwrap")

    def script(seen):
        if "use_skill" not in seen.tools or seen.turn == 2:
            return seen.last
        run = call("bash", command=f"python3 /skills/weekday/scripts/weekday.py {seen.task[-11:-1]}")
        return run if seen.turn else call("use_skill", name="weekday")

    server.script = script
    scaffold(tmp_path, "skills", "openai/m", f"{server.url}/v1")
    assert [arm["mean"] for arm in Study(tmp_path).run()["arms"].values()] == [0, 1]
    command("skills", "lint", tmp_path / "skills")
    command("skills", "route", tmp_path / "skills")
