import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import InputError
from fleetable.core.tables import compression, read_table, spreadsheet_text

CLEAN = [
    {"id": "007", "question": "a, b; c", "answer": "NA"},
    {"id": "#2", "question": 'say "hi"\nnow', "answer": "12:30"},
]


def as_csv(rows, separator=",", header=("id", "question", "answer"), end="\r\n"):
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=end).writerows(
        [header, *(r.values() for r in rows)]
    )
    return text.getvalue()


def read(tmp_path, content, name="t.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_table(tmp_path / name, ["id", "question"], **options)
    return [{column: row[column] for column in ("id", "question", "answer")} for _, row in rows]


@pytest.mark.parametrize(
    "text",
    [
        as_csv(CLEAN),
        "\ufeff" + as_csv(CLEAN, ";"),
        as_csv(CLEAN, "\t", end="\n"),
        as_csv(CLEAN, header=(" ID", "Question ", "ANSWER")),
        "sep=;\r\n" + as_csv(CLEAN, ";"),
        "Results, spring term,\r\n,,\r\n" + as_csv(CLEAN) + ",,\r\n\r\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert read(tmp_path, text) == CLEAN


def test_json_forms_read_alike(tmp_path):
    assert read(tmp_path, "\ufeff" + json.dumps(CLEAN), "t.json") == CLEAN
    assert read(tmp_path, "\r\n\r\n".join(map(json.dumps, CLEAN)), "t.JSONL") == CLEAN


def test_json_rows_are_found_under_a_key_and_on_lines_whatever_the_files_name(tmp_path):
    assert read(tmp_path, json.dumps({"canary": "x", "notes": [{"by": "y"}], "examples": CLEAN}), "t.json") == CLEAN
    assert read(tmp_path, json.dumps({"data": {"a": [], "b": CLEAN}}), "t.json", part="data.b") == CLEAN
    assert read(tmp_path, "\n".join(map(json.dumps, CLEAN)), "t.json") == CLEAN
    assert read(tmp_path, json.dumps(CLEAN[0], indent=1), "t.json") == CLEAN[:1]


def test_rows_inside_rows_inherit_their_parents_fields(tmp_path):
    parents = [{"answer": row["answer"], "qas": [{"id": row["id"], "question": row["question"]}]} for row in CLEAN]
    assert read(tmp_path, json.dumps({"data": parents}), "t.json", part="data.qas") == CLEAN


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", compression.zstd)])
def test_a_compressed_table_reads_like_a_plain_one_up_to_a_limit(tmp_path, monkeypatch, suffix, module):
    content = module.compress(f"A title\n{as_csv(CLEAN, ';')}".encode())
    assert read(tmp_path, content, f"t.csv.{suffix}") == CLEAN
    monkeypatch.setattr(compression, "MAX_UNPACKED", 20)
    with pytest.raises(InputError, match="more than the limit of 20 bytes"):
        read(tmp_path, content, f"t.csv.{suffix}")


def test_a_byte_order_mark_is_dropped_even_if_the_encoding_is_given(tmp_path):
    assert read(tmp_path, "\ufeff" + as_csv(CLEAN), encoding="UTF8") == CLEAN


def test_a_header_can_be_given_for_a_file_that_has_none(tmp_path):
    assert read(tmp_path, as_csv(CLEAN, ";").partition("\n")[2], header=list(CLEAN[0])) == CLEAN


def workbook(**sheets):
    """The least that is an .xlsx file. A text is a text cell, and anything else a number."""

    def cell(value):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    links = "".join(
        f'<Relationship Id="{name}" Type="{kind}/worksheet" Target="worksheets/{name}.xml"/>' for name in sheets
    )
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        root = f'<Relationship Id="book" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{listed}</sheets></workbook>')
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            archive.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>")
    return content.getvalue()


def test_a_workbook_gives_the_sheet_that_has_the_columns_with_its_cells_as_text(tmp_path):
    table = [["Spring term"], [], ["ID", "Question", "Answer"], ["007", "a", 4.0], [], [8, "b", 0.1 + 0.2]]
    expected = [{"id": "007", "question": "a", "answer": "4"}, {"id": "8", "question": "b", "answer": "0.3"}]
    assert read(tmp_path, workbook(notes=[["Read me"]], items=table), "t.xlsx") == expected
    with pytest.raises(InputError, match=r"set `dataset\.sheet` to one of: dev, test"):
        read(tmp_path, workbook(dev=table[:4], test=table), "t.xlsx")
    assert read(tmp_path, workbook(dev=table[:4], test=table), "t.xlsx", part="test") == expected
    with pytest.raises(InputError, match="Did you mean `qestion`"):
        read(tmp_path, workbook(items=[["id", "qestion"]]), "t.xlsx")


def test_another_encoding_is_named_and_not_guessed(tmp_path):
    content = as_csv([{"id": "1", "question": "café", "answer": "x"}]).encode("cp1252")
    with pytest.raises(InputError, match=r"dataset\.encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding="cp1252")[0]["question"] == "café"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "id,question,answer\n1,a,b\n2,a,b,c\n", "t.csv:3: this row has 4 cells"),
        ("t.csv", 'id,question,answer\n1,"a,b\n2,c,d\n', "t.csv:2: broken CSV"),
        ("t.csv", "id,qestion,answer\n1,a,b\n", "no column `question`. Did you mean `qestion`"),
        ("t.csv", "id,question,ID\n1,a,b\n", "`id` appears twice"),
        ("t.jsonl", '{"id": 1, "question": 1, "answer": 1}\n{"id": \n', "t.jsonl:2:"),
        ("t.jsonl", "[1]\n", "t.jsonl:1: a row should be an object"),
        ("t.jsonl", '{"a":' + "[" * 100_000 + "]" * 100_000 + "}", "nested deeper"),
        ("t.json", '\n\n[{"id": 1},\n{"id": }]', "t.json:4:"),
        ("t.json", '{"a": [{"id": 1}], "b": [{"id": 2}]}', "Set `dataset.rows` to one of: a, b"),
        ("t.jsonl", '{"id": NaN}', "t.jsonl:1: .* Write null"),
        ("t.json", "[\n{'id': 1}]", "t.json:2: .* Python's notation"),
        ("t.doc", "", "unknown kind of table"),
        ("t.xlsx", "not a workbook", "not a readable workbook"),
        ("t.csv.gz", "id,question", "can't be unpacked"),
        ("t.jsonl.gz", gzip.compress(b'{"id": 1, "question": 1, "answer": 1}')[:-9], "Download it again"),
        ("t.csv", b"id,question,answer\n1,a,b\n2,caf\xe9,c\n", "t.csv:3: the file is not UTF-8"),
        ("t.parquet", "not parquet", "not a readable Parquet"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "bytes",
)
def test_a_broken_table_is_refused_with_its_place(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, name)


cells = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\0"), max_size=12)


@given(st.lists(st.tuples(cells, cells), max_size=5), st.sampled_from(",;\t"))
def test_any_cell_survives_a_round_trip(tmp_path_factory, pairs, separator):
    rows = [{"id": str(n), "question": a, "answer": b} for n, (a, b) in enumerate(pairs)]
    assert read(tmp_path_factory.mktemp("t"), as_csv(rows, separator)) == rows


def test_formulas_stay_text_and_numbers_stay_numbers():
    assert [spreadsheet_text(text) for text in ("=1+1", " @cmd", "-2+3", "-5", "ok")] == [
        "'=1+1",
        "' @cmd",
        "'-2+3",
        "-5",
        "ok",
    ]
