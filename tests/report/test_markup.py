import re
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fleetable.report import latex, markdown
from fleetable.report.tables import Table
from tests.support.commands import command
from tests.support.studies import add, sums

AWKWARD = st.text(st.sampled_from('a1 \n\\`*_[]()<>|&~$#@%^{}-+=.:/!é"'), max_size=12)


def rendered_cells(text):
    """The cells of the tables, as a CommonMark parser reads them. It fails on anything but plain text."""
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    cells = [token for before, token in pairwise(tokens) if before.type in ("td_open", "th_open")]
    assert {child.type for cell in cells for child in cell.children} <= {"text"}
    return ["".join(child.content for child in cell.children).replace("\u2060", "") for cell in cells]


@given(st.lists(AWKWARD, min_size=2, max_size=2))
def test_any_text_stays_text_in_a_markdown_table(row):
    assert rendered_cells(markdown.table(Table("", ["a", "b"], [row])))[2:] == [" ".join(cell.split()) for cell in row]


def test_markdown_mentions_nobody_and_links_nowhere():
    assert not re.search(
        r"@\w|#\d|://|www\.", markdown.escape("@ada #12 http://a.example www.a.example").replace("&#8288;", " ")
    )


@given(AWKWARD)
def test_any_text_stays_text_in_latex(text):
    known = r"\\[#$%&_{}]|\\text\w+\{\}|\\texttt\{\\char34\}|\$[-<>]\$|\{[\[\]*]?\}"
    assert not re.search(r"[\\#$%&_{}^~\n\[*]", re.sub(known, "", latex.escape(text)))


def test_compare_writes_tables_with_their_threats(study):
    arms = {"no_sums": {"system": "Guess."}, "twin": {}}
    bench = study(lambda seen: "0" if seen.system else add(seen), items=sums(12), arms=arms, question="5% & up?").run()

    text = command("compare", bench.path, "--format", "markdown")
    assert rendered_cells(text)[12:18] == [
        "no_sums",
        "12/12",
        "0.0% [0.0, 24.2]",
        "-100.0 [-100.0, -51.5]",
        "<0.001",
        "worse",
    ]
    assert "Threat (same_trials)" in text

    text = command("compare", bench.path, "--format", "latex")
    assert r"no\_sums & 12/12 & 0.0\% {[}0.0, 24.2{]} & $-$100.0 {[}$-$100.0, $-$51.5{]} & $<$0.001 & worse \\" in text
    assert r"\caption{5\% \& up? The table shows numeric (higher is better) on 12 items" in text
    assert r"Threat to twin (same\_trials)" in text
    assert "{@{}lrrrrl@{}}" in text
    assert "either" in command("compare", bench.path, "--format", "latex", "--json", status=2)
