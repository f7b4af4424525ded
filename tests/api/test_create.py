import functools
import json
import re
import urllib.parse
from dataclasses import dataclass
from datetime import UTC
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from PIL import Image

import fleetable
from fleetable import InputError, Score, Study
from tests.support.server import call, in_order
from tests.support.studies import add, cli, run_study, sums


@pytest.fixture
def create(tmp_path, server):
    def make(**arguments):
        usual = {"items": sums(3), "input": "question", "target": "answer", "scorers": "numeric"}
        return Study.create(tmp_path / "study", **usual | {"model": server.model("chat")} | arguments)

    return make


def ran(study):
    run_study(study.path)
    return study


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".fleetable" not in path.parts}


def items_of(study):
    return [json.loads(line) for line in study.path.with_name("items.jsonl").read_text().splitlines()]


def longer_than(limit):
    def long(trial):
        return Score(len(trial.output) > limit, f"limit {limit}")

    return long


def saying(word):
    async def speak(team):
        return await team.agent(system=word).ask(team.task)

    return speak


def test_the_commands_work_on_what_it_writes(create, server):
    study = create(arms={"terse": {"system": "Be terse."}}, scorers=["numeric", longer_than(0)], question="Is it?")
    found = json.loads(cli("run", study.path.parent, "--json").stdout)
    assert found["question"] == "Is it?"
    assert found["arms"]["terse"]["scores"]["long"]["mean"] == found["arms"]["terse"]["mean"] == 1
    assert sorted(seen.system for seen in server.requests) == [""] * 3 + ["Be terse."] * 3


def test_only_what_depends_on_an_edit_is_done_again(create, server, caplog):
    def calls(items=3, limit=0, **words):
        before = server.count
        arms = {name: {"fleet": saying(word)} for name, word in ({"a": "A", "b": "B"} | words).items() if word}
        study = ran(create(items=sums(items), arms=arms, scorers=[longer_than(limit)]))
        return server.count - before, study.compare().frame().set_index("arm")["mean"].to_dict()

    assert calls() == (9, {"control": 1, "a": 1, "b": 1})
    assert calls()[0] == 0
    assert not caplog.messages
    assert calls(limit=5) == (0, {"control": 0, "a": 0, "b": 0})
    assert caplog.messages == ["The study has changed. Of its trials, 0 are kept, 9 will be rescored and 0 will run."]
    assert calls(b="Other")[0] == 3
    assert calls(b=None) == (0, {"control": 1, "a": 1})
    assert calls(items=4)[0] == 3


@dataclass
class Shop(fleetable.Environment):
    greeting: str = "Hello"

    def start(self, item):
        self.cart = []

    @fleetable.tool
    def add(self, name: str) -> str:
        """Put a product in the cart."""
        self.cart.append(name)
        return self.greeting

    def state(self):
        return {"cart": self.cart}


PRICES = {"tea": 2.5, "free": {float("inf"), 0}}


@fleetable.tool(read_only=True)
def price(name: str) -> float:
    """Look up a price."""
    return PRICES[name]


def test_tools_environments_and_lambdas_take_their_options(create, server):
    server.script = in_order(call("price", name="tea"), call("add", name="tea"), "Done.")
    scorers = [{"kind": lambda trial, want: trial.state["cart"] == [want], "want": "tea"}]
    study = create(items=sums(1), tools=[price], environment={"kind": Shop, "greeting": "Hi"}, scorers=scorers)
    (trial,) = ran(study).trials(messages=True)
    assert [message["content"] for message in trial["messages"] if message["role"] == "tool"] == ["2.5", "Hi"]
    assert trial["scores"] == {"score": 1}


WORD = re.compile(r"\w+", re.IGNORECASE)


@functools.cache
def is_even(number):
    return number == 0 or is_odd(number - 1)


def is_odd(number):
    return number != 0 and is_even(number - 1)


class Base:
    def child(self):
        return Child()


class Child(Base):
    size = np.int64(3)


HANDLERS = {"even": is_even, "twice": lambda number: 2 * number, "half": lambda number: number // 2}
renamed = is_odd


def uses_much(trial):
    text = """one
    two"""
    found = [WORD.findall(text), urllib.parse.quote("a b"), str(UTC), int(Base().child().size), renamed(3)]
    return Score(1, repr([*found, [handle(4) for handle in HANDLERS.values()]]))


def test_saved_code_does_what_the_live_code_does(create):
    def nested(trial):
        return Score(
            1,
            """a
        b""",
        )

    in_a_loop = [{"kind": lambda trial, n=n: Score(1, str(n)), "name": f"n{n}"} for n in range(2)]
    (trial,) = ran(create(items=sums(1), scorers=[uses_much, nested, *in_a_loop])).trials()
    assert trial["reasons"] == {
        "uses_much": uses_much(None).reason,
        "nested": nested(None).reason,
        "n0": "0",
        "n1": "1",
    }


def test_a_module_beside_the_notebook_goes_with_the_study(create, tmp_path, monkeypatch):
    (tmp_path / "my_metrics.py").write_text("import my_constants\ndef value(): return my_constants.VALUE")
    (tmp_path / "my_constants.py").write_text("VALUE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    import my_metrics

    def score():
        return ran(create(scorers=[lambda trial: my_metrics.value()])).compare().arms["control"].mean

    assert score() == 1
    (tmp_path / "my_constants.py").write_text("VALUE = 2")
    assert score() == 2


def test_an_arm_changes_only_the_fields_that_it_names(create, server):
    arms = {"hot": {"model": {"temperature": 1}}, "other": {"model": "openai/other", "input": "{{ question }}+0"}}
    ran(create(items=sums(1), arms=arms, model=server.model("chat", max_tokens=7)))
    sent = {(seen.body["model"] == "other", seen.body.get("temperature"), seen.task) for seen in server.requests}
    assert sent == {(False, None, "0+1"), (False, 1, "0+1"), (True, None, "0+1+0")}
    assert {seen.body.get("max_tokens") or seen.body["max_completion_tokens"] for seen in server.requests} == {7}


def test_a_data_frames_cells_keep_their_meaning(create):
    frame = pd.DataFrame(
        {
            "question": ["0+1", "1+1"],
            "answer": pd.array([1, 2], "Int64"),
            "gap": [np.nan, 0.5],
            "when": pd.to_datetime(["2024-01-02", None]),
            "list": [np.array([1, 2]), [Decimal("1.5")]],
            "kind": pd.Categorical(["a", None]),
            7: [True, pd.NA],
        },
        pd.Index(["x", "y"], name="key"),
    )
    first, second = (list(row.values()) for row in items_of(create(items=frame, id="key")))
    assert first == ["x", "0+1", 1, None, "2024-01-02T00:00:00", [1, 2], "a", True]
    assert second == ["y", "1+1", 2, 0.5, None, [1.5], None, None]


def test_the_same_rows_in_any_form_are_the_same_items(create, server, tmp_path, monkeypatch):
    import datasets

    monkeypatch.chdir(tmp_path)
    pd.DataFrame(sums(3)).to_csv("table.csv", index=False)
    table = datasets.Dataset.from_list(sums(3))
    forms = [iter(sums(3)), pd.DataFrame(sums(3)), pyarrow.Table.from_pylist(sums(3)), table.with_format("numpy")]
    for items in [*forms, table.to_iterable_dataset(), "table.csv"]:
        assert ran(create(items=items)).compare().arms["control"].mean == 1
    assert server.count == 3
    with pytest.raises(InputError, match=r"`items` has several splits.*train, test"):
        create(items=datasets.DatasetDict(train=table, test=table))


def test_pictures_in_the_items_reach_the_model(create, server):
    ran(create(items=[sums(1)[0] | {"photo": Image.new("RGB", (8, 8))}], dataset={"images": "photo"}))
    assert "data:image/png" in json.dumps(server.requests[0].body)


TABLE = pd.DataFrame()
API_KEY = "made-up-key-0123456789"


def hiding(function):
    return lambda trial: function(trial)


@hiding
def hidden(trial):
    return 1


def counter():
    count = 0

    def score(trial):
        nonlocal count
        count += 1

    return score


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"items": None}, "`items` is required"),
        ({"items": []}, "`items`: the data set is empty"),
        ({"items": {"question": ["a"]}}, "`items` should be a list of dictionaries"),
        ({"items": ["a"]}, r"`items\[0\]` should be a dictionary"),
        ({"items": [{"question": object()}]}, "`items`, row 1: the column `question` can't be stored"),
        ({"items": pd.DataFrame([[1, 2]], columns=["a", "a"])}, "`items` has two columns named `a`"),
        ({"items": [*sums(1), {"question": " ", "answer": 1}]}, "`items`, row 2: the input `question` is empty"),
        ({"input": "qestion"}, "`items`, row 1:.*`qestion`.*Did you mean `question`"),
        ({"input": None}, "^`input`: is required"),
        ({"model": {"name": "openai/m", "temperature": "hot"}}, "^`model.temperature`: should be"),
        ({"epoch": 2}, "^`epoch`: unknown key. Did you mean `epochs`"),
        ({"system": {"a", "b"}}, "`system` should be text"),
        ({"dataset": {"path": "x.csv"}}, "`items` stands in place"),
        ({"dataset": "x"}, "`dataset` should be a dictionary"),
        ({"arms": ["terse"]}, "`arms` should be a dictionary"),
        ({"arms": {"../up": {}}}, "`arms`: '../up' can't name a file"),
        ({"arms": {"terse": "Be terse."}}, "`arms.terse` should be a dictionary"),
        ({"arms": {"terse": {"sytem": "x"}}}, "`arms`: unknown key `sytem`. Did you mean `system`"),
        ({"arms": {"hot": {"model": {"temperature": -1}}}}, "^`arms.hot`: `model.temperature`"),
        ({"arms": {"terse": {"epochs": 2}}}, "all arms must share `epochs`"),
        ({"arms": {"a": {"fleet": price}}}, r"^price\(name: str\) -> float is called|should be an `async def`"),
        ({"scorers": ["numric"]}, r"`scorers\[0\].kind`.*Did you mean `numeric`"),
        ({"scorers": [lambda trial: len(TABLE)]}, r"`scorers\[0\]`: `lambda` uses `TABLE`, and a DataFrame can't"),
        ({"scorers": [lambda trial: API_KEY]}, "uses `API_KEY`, which would be saved"),
        ({"scorers": [lambda trial: absent]}, "uses `absent`, which is not defined"),  # noqa: F821
        ({"scorers": [functools.partial(add)]}, 'a partial can\'t be saved.*{"kind"'),
        ({"scorers": [functools.cache(is_odd)]}, "`is_odd` was wrapped after it was defined"),
        ({"scorers": [hidden]}, "functools.wraps"),
        ({"scorers": [counter()]}, "`nonlocal`"),
        ({"scorers": [eval("lambda trial: 1")]}, "source of `<lambda>` can't be found"),
        ({"tools": [lambda: 1]}, r"`tools\[0\]`: a tool needs a name"),
        ({"system": "The key is env-secret-0123456789."}, "holds a secret"),
    ],
)
def test_an_error_names_the_argument_and_leaves_the_folder_as_it_was(create, tmp_path, monkeypatch, arguments, words):
    monkeypatch.setenv("MY_TOKEN", "env-secret-0123456789")
    with pytest.raises(InputError, match=words):
        create(**arguments)
    assert not (tmp_path / "study").exists()


def test_a_failed_change_keeps_the_study_and_a_persons_files_are_never_replaced(create, tmp_path):
    folder = ran(create(arms={"a": {"system": "A"}})).path.parent
    (folder / "arms/mine.yaml").write_text("system: Mine")
    before = files_in(folder)
    with pytest.raises(InputError, match="numric"):
        create(items=sums(5), scorers=[longer_than(1), "numric"])
    with pytest.raises(InputError, match=r"mine\.yaml: this file was not written by `Study\.create`"):
        create(arms={"mine": {"system": "Other"}})
    assert files_in(folder) == before

    assert list(create().status().arms) == ["control", "mine"]
    (folder / "study.yaml").write_text((folder / "study.yaml").read_text() + "epochs: 2\n")
    with pytest.raises(InputError, match=r"study\.yaml: this file was edited.*Study\.load"):
        create()


def test_a_path_starts_from_the_working_folder(create, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prompt.md").write_text("From a file.")
    ran(create(items=sums(1), arms={"file": {"system": {"file": Path("prompt.md")}}}))
    assert {seen.system for seen in server.requests} == {"", "From a file."}
