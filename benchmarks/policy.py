"""One policy decision, on 1 KB of arguments."""

import time
import timeit

from fleetable.access.identity import Identity
from fleetable.access.policy import Policy, ToolResource
from fleetable.study.spec.scaffold import TEMPLATES


def main():
    policy = Policy("support", (TEMPLATES / "guards/support.cedar").read_text())
    call = (
        Identity("main", "owner"),
        ToolResource("send_mail"),
        {"to": "a@customers.example", "body": "x" * 1000},
        time.time(),
    )
    assert policy.decide(*call).effect == "permitted"
    print(f"a decision: {sorted(timeit.repeat(lambda: policy.decide(*call), number=1000, repeat=5))[2]:.3f} ms")
