"""Run one problem's tests on the answer, which may be the whole function or only its body."""

import json
import os
import re
import sys
from pathlib import Path

prompt, test, entry_point = json.load(sys.stdin)
answer = Path(os.environ["FLEETABLE_ANSWER"]).read_text()
blocks = re.findall(r"```[\w]*\n(.*?)```", answer, re.DOTALL) or [answer]
code = next((block for block in reversed(blocks) if f"def {entry_point}" in block), blocks[0])
try:
    exec(f"{prompt}\n{code}\n{test}\ncheck({entry_point})", {"__name__": "answer"})
except SystemExit:
    sys.exit("The answer exited before the tests ended.")
