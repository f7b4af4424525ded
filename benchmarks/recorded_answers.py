"""Scores the replies that benchmarks' authors have published, and sets each result beside theirs.

python -m benchmarks.recorded_answers bbh FOLDER     # BIG-Bench-Hard: code-davinci-002-outputs/code-davinci-002-cot
python -m benchmarks.recorded_answers mmlu_pro FILE  # MMLU-Pro: a file from an archive in eval_results
python -m benchmarks.recorded_answers math FILE      # Qwen2.5-Math: evaluation/data/eval_rm_maj_example/math_cot_100.jsonl
"""

import asyncio
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

from fleetable.core.items import Item, Row
from fleetable.scoring.scorer import Scorer


async def count_right(kind, replies):
    """`replies` holds pairs of a reply and its item."""
    scorer = Scorer.choose(kind)
    trials = (SimpleNamespace(output=reply, target=item.target, parsed_item=item) for reply, item in replies)
    return sum([(await scorer.apply(trial)).value for trial in trials])


def item_of(target, **fields):
    return Item("", "", Row(), 1, target, **fields)


async def bbh(folder):
    for path in sorted(folder.glob("*0.json")):
        rows = json.loads(path.read_text())["outputs"]
        theirs = json.loads(path.with_name(f"{path.stem}_eval_metrics.jsonl").read_text())["accuracy"]
        kind = "choice" if all(re.fullmatch(r"\([A-Z]\)", row["target"]) for row in rows) else "exact"
        right = await count_right(kind, [(row["prediction"], item_of(row["target"])) for row in rows])
        print(f"{path.stem.partition('_few_shot')[0]}, by {kind}: {right / len(rows):.1%}; theirs {theirs:.1f}%")


async def mmlu_pro(path):
    rows = json.loads(path.read_text())
    replies = [
        (
            row.get("generated_text") or row.get("model_outputs") or "",
            item_of(row["answer"], choices=tuple(row["options"]), correct_letter=row["answer"]),
        )
        for row in rows
    ]
    theirs = sum(row["pred"] == row["answer"] for row in rows)
    print(f"{await count_right('choice', replies) / len(rows):.1%} of {len(rows):,}; theirs {theirs / len(rows):.1%}")


async def math(path):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    replies = [(reply, item_of(row["answer"])) for row in rows for reply in row["response"]]
    theirs = sum(sum(row["score"]) for row in rows)
    print(f"{await count_right('math', replies):.0f} of {len(replies)}; theirs {theirs}")


if __name__ == "__main__":
    asyncio.run({"bbh": bbh, "mmlu_pro": mmlu_pro, "math": math}[sys.argv[1]](Path(sys.argv[2])))
