import pytest

from fleetable import InputError
from fleetable.core.expressions import evaluate
from fleetable.core.items import Row, cell_text

ROW = Row({"Level": 10, "hard": False, "tags": ["a", "b"], "meta": {"year": 2020}, "note": None, "My id": "007"})


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        ("level > 9 and level == 10 and level in [1, 10]", True),
        ("9 >= level", False),
        ("hard", False),
        ("hard == false and not note", True),
        ("'a' in tags and meta.year < 2021", True),
        ("item['My id'] == '007' and item['My id'] != '7'", True),
        ("note > 1", False),
    ],
)
def test_an_expression_reads_text_cells_as_it_reads_json(expression, holds):
    as_csv = Row((column, cell_text(cell)) for column, cell in ROW.items())
    assert bool(evaluate(expression, ROW)) == bool(evaluate(expression, as_csv)) == holds


@pytest.mark.parametrize(("cell", "expression"), [("1,200", "n == 1200"), ("2,5", "n > 2"), ("Level 3", "n > 2")])
def test_a_cell_that_is_no_plain_number_is_refused_rather_than_left_out(cell, expression):
    with pytest.raises(InputError, match="is no plain number"):
        evaluate(expression, Row(n=cell))
