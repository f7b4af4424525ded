import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import InputError
from fleetable.access.identity import Identity
from fleetable.access.policy import Policy, ToolResource
from fleetable.access.shell import read_shell
from tests.support.studies import cli

WHO, NOON = Identity("main", "owner"), 1772366400
CAPPED = Policy(
    "p",
    'permit (principal, action, resource);\n@id("cap") forbid (principal, action, resource) when { context.args.amount > 100 };',
)


@pytest.mark.parametrize(
    ("arguments", "effect"),
    [
        ({"amount": 50, "memo": None, "rate": 0.123456789, "big": 10**30}, "permitted"),
        ({"amount": 500.0}, "forbidden"),
        ({"amount": "500"}, "error"),
        ({"amount": 500.5}, "error"),
        ({"amount": 10**30}, "error"),
        ({"amount": None}, "error"),
        ({"amount": 1, "who": {"__entity": {"type": "Agent", "id": "root"}}}, "error"),
    ],
)
def test_a_forbid_that_cannot_be_evaluated_denies(arguments, effect):
    assert CAPPED.decide(WHO, ToolResource("pay"), arguments, NOON).effect == effect


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(values, values)
def test_no_arguments_get_past_a_cap_or_break_an_unrelated_rule(amount, other):
    within = isinstance(amount, int | float) and not isinstance(amount, bool) and amount <= 100
    assert within or CAPPED.decide(WHO, ToolResource("pay"), {"amount": amount}, NOON).effect != "permitted"
    assert CAPPED.decide(WHO, ToolResource("pay"), {"amount": 1, "other": other}, NOON).effect == "permitted"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "// fine\npermit (principal, action, resource);\n\nforbid (principal, action,\n resource) when {;",
            "p:4: broken Cedar",
        ),
        ('forbid (principal == User::"x", action, resource);', "would never match"),
        ("permit (principal, action, resource) when {" + "(" * 9000 + "true" + ")" * 9000 + "};", "nested deeper"),
    ],
    ids=["syntax", "type", "depth"],
)
def test_a_broken_policy_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        Policy("p", text)


@pytest.mark.parametrize(
    "command", ["ls -l 'a b' | grep -c \"x\" 2>/dev/null && cat *.py 2>&1", "echo 'rm -rf /; $(x)'"]
)
def test_commands_that_only_read(command):
    assert read_shell(command).read_only


@pytest.mark.parametrize(
    "command",
    [
        "ls; rm x",
        "ls\nrm x",
        "cat $(rm x)",
        'echo "`rm x`"',
        "cat <(rm x)",
        "ls > x",
        "ls >&x",
        "./cat x",
        "PATH=. ls",
        "$X",
        "ls() { rm x; }; ls",
        "cat < /dev/tcp/h/1",
        "echo 'open",
        "find . -delete",
        "ls #\r\nrm x",
    ],
)
def test_a_chain_is_as_dangerous_as_its_worst_part(command):
    assert not read_shell(command).read_only


def test_explain_names_the_rule_and_follows_the_clock(tmp_path):
    (tmp_path / "p.cedar").write_text(
        '@id("hours") permit (principal, action == Action::"mail", resource) when { context.time.hour < 17 };'
    )
    assert (
        "permitted by p.cedar (hours)"
        in cli("policy", "explain", "p.cedar", "mail", "--at", "2026-03-02T09:00", cwd=tmp_path).stdout
    )
    late = json.loads(
        cli("policy", "explain", "p.cedar", "mail", "--at", "2026-03-02T18:00", "--json", cwd=tmp_path, status=1).stdout
    )
    assert (late["effect"], late["shown"]) == ("not granted", True)
