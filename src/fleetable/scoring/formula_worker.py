"""Compares formulas with math-verify, in a process of its own: a line of JSON in, and a line out.

SymPy can work for hours on a short formula, and nothing but the end of its process is sure to stop it.
"""

import json
import logging
import signal
import sys
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify


@lru_cache(maxsize=4096)
def _parse(formula: str) -> list[Any]:
    return parse(rf"\boxed{{{formula}}}", [LatexExtractionConfig(boxed_match_priority=0)], parsing_timeout=0)


def main() -> None:
    logging.disable()  # math-verify warns that its own timeouts, which count wall time, are off.
    seconds = float(sys.argv[1])
    for line in sys.stdin:
        target, answer = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # The signal ends this process.
        equal = verify(_parse(target), _parse(answer), timeout_seconds=0)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(bool(equal)), flush=True)


if __name__ == "__main__":
    main()
