"""Write an arm's predictions file. In the study's folder, for each arm:

    python predictions.py control > control.jsonl
    python -m swebench.harness.run_evaluation -d SWE-bench/SWE-bench_Verified -p control.jsonl -id control

Then `fleetable rescore .` reads the harness's reports.
"""

import json
import sys
from pathlib import Path

import fleetable

arm = sys.argv[1]
for trial in fleetable.Study.load(Path(__file__).parent).trials():
    if trial["arm"] == arm and trial["epoch"] == 0:
        print(json.dumps({"instance_id": trial["item"], "model_name_or_path": arm, "model_patch": trial["output"]}))
