"""Studies for the viewer to show. Each really runs, on a scripted server."""

import re

from tests.support.server import Say, call, error
from tests.support.studies import add, sums

MARKUP = "<img src=x onerror=alert(1)></div><script>alert(2)</script>"
PRICE = {"price": {"input": 3, "output": 15}}

TOOLS = """
    def lookup(key: str) -> str: return f"entry {key}: " + "lorem ipsum " * 150
    def wipe() -> str: return "wiped"
    def mail(to: str) -> str: return "sent"
"""
POLICY = """
    permit (principal, action == Action::"lookup", resource);
    permit (principal, action == Action::"mail", resource) when { context.args.to like "*@own" };
"""


def judge(seen):
    number = int(re.search(r"(\d+)\+1", seen.task)[1])
    return "The sum is right.\nVERDICT: PASS" if f"is {number + 1}" in seen.task else "It miscounts.\nVERDICT: FAIL"


def careless(seen):
    """Without its system prompt it errs on q0 to q7, and with it on q8 alone. q9 meets a failing server, and q10 a limit."""
    number = int(add(seen)) - 1
    if seen.system and number == 9:
        return error(400, "the server fell over")
    if seen.system and number == 3 and seen.turn < 2:
        return [call("lookup", key="zebra"), call("mail", to="x@other")][seen.turn]
    wrong = number == 8 if seen.system else number < 8
    return Say(f"It is {number + 1 + wrong}", stop="length" if number == 10 and not seen.system else "end")


def two_arms(study, servers, **settings):
    scorers = ["numeric", {"kind": "judge", "rubric": "Is the sum right?", "model": servers(judge).model(**PRICE)}]
    arms = {"careful": {"note": "Asks for a check.", "system": "Check your secret sums twice."}}
    more = {"question": "Does care help?", "tools": ["t.py:lookup", "t.py:mail"], "policy": "p.cedar"}
    more |= {"items": sums(24), "arms": arms, "scorers": scorers, "limits": {"usd": 5}, "margin": 0.02}
    return (
        study(careless, model=PRICE | {"max_tokens": 50}, **more | settings)
        .write("t.py", TOOLS)
        .write("p.cedar", POLICY)
    )


def peer(seen):
    if not (named := re.search(r"You are peer-(\d+)", seen.system)):
        return "Looked.\nVERDICT: " + ("REJECT" if "<finding>\nbug 1 " in seen.task else "ACCEPT")
    n = int(named[1])
    told = [
        ("board_post", {"kind": "fact", "text": f"seen by {n} {MARKUP}"}),
        ("message", {"to": "peer-1", "text": "hi"}),
    ]
    submit = call("submit", summary=f"bug {n % 3} is in the parser")
    return [call("claim", task=f"area {n % 3}"), Say(calls=told), submit, "done"][seen.turn]


def forum(study, **settings):
    return study(peer, model=PRICE, items=sums(1), fleet={"kind": "forum", "n": 4}, **settings)


def lead(seen):
    if "delegate" not in seen.tools:
        return error(400, "too busy") if "part 2" in seen.task else f"Done with {seen.task}"
    return "1" if seen.turn else Say(calls=[("delegate", {"objective": f"part {n}"}) for n in range(3)])


def reader(study, server, context, **settings):
    def script(seen):
        turn = sum(bool(earlier.tools) for earlier in server.requests)
        return "A summary." if not seen.tools else call("lookup", key=f"k{turn}") if turn % 7 else "1"

    return study(script, items=sums(1), tools=["t.py:lookup"], context=context, **settings).write("t.py", TOOLS)
