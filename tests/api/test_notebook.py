"""Notebooks, in a real Jupyter kernel."""

import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from fleetable import Study
from tests.support.server import call, in_order
from tests.support.studies import cli

pytestmark = pytest.mark.real

EXAMPLE = Path(__file__).parents[2] / "examples/notebook/capitals.ipynb"


@pytest.fixture
def execute(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".jupyter"))

    def run(notebook, **options):
        """Gives the outputs of each cell of code."""
        NotebookClient(notebook, startup_timeout=200, resources={"metadata": {"path": tmp_path}}, **options).execute()
        return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]

    return run


@pytest.mark.timeout(900)
def test_the_example_goes_from_a_data_frame_to_a_verdict_and_a_table_on_the_local_model(execute, tmp_path):
    notebook = nbformat.read(EXAMPLE, 4)
    assert sum(len(cell.source.splitlines()) for cell in notebook.cells if cell.cell_type == "code") < 15
    *_, ran, printed = execute(notebook)
    result = Study(tmp_path / "capitals").compare()
    assert [arm.scored for arm in result.arms.values()] == [6, 6]
    assert result.arms["control"].mean > 0
    assert result.arms["misled"].summary in ran[-1].data["text/html"]
    assert "".join(output.text for output in printed) == result.latex() + "\n"


SET_UP = '''
%precision 3
import dataclasses, os.path
from datetime import UTC
import fleetable

def registered(function):
    return {"function": function}

@registered
def greeting():
    return "Hello"

@dataclasses.dataclass
class Limits:
    most: int = 1

class Shop(fleetable.Environment):
    def start(self, item):
        self.cart = []

    @fleetable.tool
    def add(self, name: str) -> str:
        """Put a product in the cart."""
        self.cart.append(name)
        return f"{greeting['function']()} {UTC} {open(os.path.devnull).read()}"

    def state(self):
        return {"cart": self.cart}

def within(trial):
    return len(trial.state["cart"]) <= Limits().most
'''
CREATE = """
items = [{{"task": "Buy tea."}}, {{"task": "Buy milk."}}]
study = fleetable.Study.create("shop", items=items, input="task", model={model}, environment=Shop, scorers=within)
print(study.run().arms["control"].mean)
"""


def test_code_from_cells_is_saved_and_only_an_edit_that_agents_could_see_is_paid_for(execute, server, tmp_path):
    server.script = in_order(call("add", name="tea"), "Done.")
    create = CREATE.format(model=server.model("chat"))
    stricter = "@dataclasses.dataclass\nclass Limits:\n    most: int = 0"
    cells = [
        SET_UP,
        create,
        SET_UP,
        create,
        stricter,
        create,
        "(await study.arun()).plot()",
        "study.frame()",
        "study.run(1)",
    ]
    outputs = execute(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), allow_errors=True)

    def text(cell, stream):
        return "".join(output.text for output in outputs[cell] if output.get("name") == stream)

    errors = [output.traceback for cell in outputs for output in cell if output.output_type == "error"]
    assert [[line[:18] for line in error] for error in errors] == [["InputError: `arms`"]], errors
    assert [text(cell, "stdout") for cell in (1, 3, 5)] == ["1.0\n", "1.0\n", "0.0\n"]
    assert "2/2 trials" in text(1, "stderr")
    assert "2 will be rescored and 0 will run" in text(5, "stderr")
    assert "image/png" in outputs[6][-1].data
    assert "Buy milk." in outputs[7][-1].data["text/html"]
    assert [seen.last for seen in server.requests if seen.turn] == ["Hello UTC "] * 2
    assert json.loads(cli("replay", tmp_path / "shop", "--json").stdout)["same"] == 2
    assert server.count == 4
