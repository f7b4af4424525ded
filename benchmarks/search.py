"""How long the viewer's search takes at 100,000 trials, on SQLite and on Postgres.

One trial of each arm really runs, on a scripted model. The others are copies of its rows, each with texts of its own.
"""

import os
import random
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import msgspec

from benchmarks.viewer import viewing
from fleetable.core.messages import Message
from fleetable.journal import schema
from fleetable.journal.records import read_records, read_steps
from fleetable.journal.rows import upsert
from fleetable.journal.store import Store
from fleetable.study.spec.design import Design
from tests.support.postgres import Postgres
from tests.support.server import ScriptedServer
from tests.support.studies import Bench, sums

ITEMS, EPOCHS = 5000, 10
SEARCHES = {
    "31415": "in a few trials",
    "careful": "in half",
    "the answer is": "in all",
    "zq": "too short for the index",
}


def make_study(folder):
    with closing(ScriptedServer(lambda seen: "REPLY")) as server:
        bench = Bench(folder, server.model(), sums(1), {"other": {"system": "Be careful."}}).run()
    bench.items(sums(ITEMS)).set(epochs=EPOCHS).freeze()
    design = Design.load(folder)
    with closing(Store(folder / ".fleetable")) as store:
        store.write(lambda connection: copy_trials(design, connection))


def copy_trials(design, connection):
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(5000)]
    asked = [(item.id, msgspec.json.encode(Message("user", item.row["question"]))) for item in design.items]
    upsert(schema.messages)(connection, asked)
    for arm in design.arms.values():
        (record,) = read_records(connection, [arm.id])[arm.id]
        (step,) = read_steps(connection, record.id)
        trials, steps = [], []
        for item in design.items:
            key, inputs = design.item_key(arm, item), " ".join([*step.inputs.split()[:-1], item.id])
            for epoch in range(EPOCHS):
                id = design.trial_id(arm, item, epoch)
                text = f"{' '.join(chance.choices(words, k=20))}. The answer is {chance.randrange(10**5)}."
                trials.append(record._replace(id=id, item_key=key, item=item.id, epoch=epoch, output=text))
                steps.append(
                    step._replace(trial=id, inputs=inputs, result=step.result.replace(b"REPLY", text.encode()))
                )
        upsert(schema.trials)(connection, trials)
        upsert(schema.steps)(connection, steps)


def measure(title, store):
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, FLEETABLE_STORE=store):
        make_study(folder := Path(name))
        with viewing(folder, f"{title}, {2 * ITEMS * EPOCHS:,} trials") as client:
            client.report_searches(folder, SEARCHES)


def main():
    measure("SQLite", "")
    with closing(Postgres()) as server:
        measure("Postgres", server.url)
