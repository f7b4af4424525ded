"""How each block of Python that is no file of a walk-through is put to work."""

from dataclasses import dataclass, field

from tests.support.server import Say, call, in_order
from tests.support.studies import sums

_SHOP = """
import httpx
SHOP = "http://shop.example"
answer = httpx.Response(200, text="1")
httpx = httpx.Client(transport=httpx.MockTransport(lambda request: answer))
"""
_PAGE = """
import io, types, PIL.Image
picture = io.BytesIO()
PIL.Image.new("RGB", (8, 8)).save(picture, "PNG")
page = types.SimpleNamespace(title=lambda: "1", screenshot=picture.getvalue)
"""
_AIRLINE = """
class their_environment:
    schemas = [{"name": "book", "description": "Book.", "parameters": {"type": "object", "properties": {}}}]
    final_tools, booked = ["book"], False
    def __init__(self, task): ...
    def invoke(self, name, arguments):
        self.booked = True
        return "Booked."
    def check_database(self):
        return self.booked
def scored(trial):
    return trial.state["database_is_right"]
"""
_TRAINER = """
import fleetable, types
model, Dataset = None, types.SimpleNamespace(from_list=list)
def GRPOTrainer(model, reward_funcs, train_dataset):
    columns = {name: [value] for name, value in train_dataset[0].items()}
    assert reward_funcs(prompts=columns.pop("prompt"), completions=["Nowhere."], **columns) == [0]
"""
_FRAME = """
import pandas
frame = pandas.DataFrame({"question": ["26 * 2", "1 + 1"], "answer": [52, 2]})
"""

SCRIPTS = {"Study.create(": _FRAME, "GRPOTrainer(": _TRAINER, "fleetable.research(": "import fleetable"}
"""Blocks that run from top to bottom, by a text in them. Each has the names that it takes for granted."""


@dataclass
class Part:
    """A block that defines a part of a study. With the part in use, one trial must score 1."""

    settings: dict
    script: object = in_order("1")
    taken_for_granted: str = ""
    files: dict = field(default_factory=dict)

    def use(self, text, study):
        bench = study(self.script, items=[sums(1)[0] | {"task_id": 0, "answer": "1"}], **self.settings)
        for name, content in self.files.items():
            bench.write(name, content)
        imports = "" if "fleet" in self.settings else "import fleetable\n"
        trial = bench.write("part.py", f"{imports}{self.taken_for_granted}\n{text}").run().only()
        assert (trial["outcome"], list(trial["scores"].values())) == ("completed", [1]), trial


def _repeats(name, /, **arguments):
    """A model that calls this tool, and answers with its result."""
    return lambda seen: Say(seen.texts("tool")[0].split()[0]) if seen.turn else call(name, **arguments)


PARTS = {
    "def short_and_right": Part({"scorers": [{"kind": "part.py:short_and_right", "words": 1}]}),
    "def convert": Part({"tools": ["part.py:convert"]}, _repeats("convert", amount=0.3)),
    "def price": Part({"tools": ["part.py:price"]}, _repeats("price", item="tea"), _SHOP),
    "def screenshot": Part({"tools": ["part.py:screenshot"]}, _repeats("screenshot"), _PAGE),
    "def debate": Part({"fleet": {"kind": "part.py:debate", "n": 2}}),
    "def run(task, env)": Part(
        {"fleet": {"kind": "harness", "file": "part.py"}, "tools": ["search"], "corpus": "corpus", "sandbox": "none"},
        lambda seen: "UNKNOWN" if "UNKNOWN" in seen.system else "1",
        files={"corpus/sums.md": "0+1 is 1."},
    ),
    "class Shop": Part(
        {"environment": "part.py:Shop", "scorers": ["part.py:bought"]}, in_order(call("add", name="1"), "Done.")
    ),
    "class Airline": Part(
        {"environment": "part.py:Airline", "scorers": ["part.py:scored"]}, in_order(call("book")), _AIRLINE
    ),
}
"""By a text in the block."""
