"""Readers of FASTA and GFF3."""

import gzip
from collections.abc import Iterable, Iterator
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fleetable import InputError

FASTA = (".faa", ".fa", ".fasta", ".fas", ".pep", ".fna")
GFF = (".gff", ".gff3")


class Gene(NamedTuple):
    contig: str
    start: int
    end: int
    strand: str
    locus: str
    product: str
    names: tuple[str, ...]


def files(data: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = (path for path in sorted(data.rglob("*")) if not path.name.startswith("."))
    return [path for path in found if path.name.lower().removesuffix(".gz").endswith(suffixes)]


def lines(path: Path) -> Iterator[str]:
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            yield from (line.strip() for line in file)
    except (OSError, EOFError) as error:
        raise InputError(f"the file can't be read ({error}).", path) from None


def records(text: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each FASTA header with its sequence."""
    header, parts = None, []
    for line in text:
        if line.startswith(">"):
            if header is not None:
                yield header, "".join(parts)
            header, parts = line[1:].strip(), []
        elif not line.startswith(";"):
            parts += line.upper().split()
    if header is not None:
        yield header, "".join(parts)


def is_nucleotide(path: Path) -> bool:
    first = next((sequence for _, sequence in records(lines(path)) if sequence), "")[:2000]
    if not first:
        raise InputError("there is no sequence here. FASTA is UTF-8 text, with a `>name` line above each.", path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix == ".fna" or (suffix != ".faa" and sum(map(first.count, "ACGTN")) > 0.95 * len(first))


def proteins(data: Path) -> Iterator[dict[str, str] | Exception]:
    """Yield a candidate for each protein. Yielding an exception sets that one aside."""
    paths = [path for path in files(data, FASTA) if not is_nucleotide(path)]
    if not paths:
        raise InputError("there are no proteins here. Add a FASTA file; README.md lists what else can go here.", data)
    for path in paths:
        for header, sequence in records(lines(path)):
            id, annotation = [*header.split(maxsplit=1), "", ""][:2]
            sequence = sequence.rstrip("*")
            if id and sequence.isascii() and sequence.replace("*", "").isalpha():
                yield {"id": id, "file": path.name, "annotation": annotation or "none", "sequence": sequence}
            else:
                yield ValueError(f"`>{header[:60]}` in {path.name} has no id, or its sequence is not amino acids")


def contigs(data: Path) -> Iterator[tuple[str, str]]:
    texts = [lines(path) for path in files(data, FASTA) if is_nucleotide(path)]
    texts += [dropwhile(lambda line: not line.startswith(">"), lines(path)) for path in files(data, GFF)]
    return ((header.split()[0], sequence) for text in texts for header, sequence in records(text) if header)


def genes(path: Path) -> Iterator[Gene]:
    """Yield the coding sequences of a GFF3 file. A broken line is refused, since skipping it would make false neighbours."""
    for number, line in enumerate(takewhile(lambda line: not line.startswith(("##FASTA", ">")), lines(path)), 1):
        if not line or line.startswith("#"):
            continue
        cells = [*line.split("\t"), ""]
        if len(cells) < 9 or not (cells[3].isdecimal() and cells[4].isdecimal()):
            raise InputError("GFF3 is UTF-8 text with 9 columns between tabs. Mend this line.", path, number)
        if cells[2] == "CDS":
            pairs = (part.strip().partition("=") for part in cells[8].strip('"').split(";"))  # a spreadsheet quotes it
            notes = {key: unquote(value) for key, _, value in pairs}
            names = tuple(notes[key] for key in ("locus_tag", "gene", "protein_id", "ID", "Name") if key in notes)
            product = notes.get("product", "")
            if product in (*names, ""):  # some records hold only an accession there
                product = notes.get("Note", "unknown").rpartition("~")[2]
            yield Gene(cells[0], int(cells[3]), int(cells[4]), cells[6], names[0] if names else "", product, names)
