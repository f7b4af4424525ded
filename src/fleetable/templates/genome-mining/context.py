"""What lies around a gene: its neighbours, and arrays of direct repeats such as CRISPR's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import genomes
from genomes import Gene

SEED = 16
PERIODS = range(40, 131)
"""The distances from one repeat's start to the next, which span a repeat and a spacer."""
FEWEST_REPEATS = 3
PLACE_IN_ID = re.compile(r"(\S+)_(\d+)_(\d+)_([+-])\s")
PRODIGAL_HEADER = re.compile(r"(\S+)_\d+ # (\d+) # (\d+) # (-?1)")

Candidate = dict[str, Any]


def _keys(candidate: Candidate) -> list[Any]:
    """The names by which a GFF file may know a protein. Gene finders differ on starts, so a place is its stop."""
    id = candidate["id"]
    header = f"{id} {candidate['annotation']}"
    keys: list[Any] = [id, f"cds-{id}", *re.findall(r"\[(?:protein_id|locus_tag)=([^]]+)]", header)]
    place = PLACE_IN_ID.match(header) or PRODIGAL_HEADER.match(header)
    if place:
        contig, start, end, strand = place.groups()
        keys.append((contig, "-", int(start)) if strand[0] == "-" else (contig, "+", int(end)))
    return keys


def neighbourhoods(candidates: list[Candidate], data: Path, genes: int) -> list[Candidate]:
    """Add each candidate's place, and the products of this many genes on either side."""
    found: dict[int, Candidate] = {}
    wanted = {key: n for n, candidate in enumerate(candidates) for key in _keys(candidate)}
    for path in genomes.files(data, genomes.GFF):
        ordered = sorted(genomes.genes(path))
        for place, gene in enumerate(ordered):
            stop = gene.contig, gene.strand, gene.start if gene.strand == "-" else gene.end
            for n in {wanted[key] for key in (*gene.names, stop) if key in wanted} - found.keys():
                near = ordered[max(0, place - genes) : place + genes + 1]
                around = "; ".join(_shown(other, gene) for other in near if other.contig == gene.contig)
                where = {"contig": gene.contig, "start": gene.start, "end": gene.end, "strand": gene.strand}
                found[n] = {"locus": gene.locus, **where, "neighbours": around}
    return [found.get(n, {"neighbours": "unknown: no GFF file has this protein"}) for n in range(len(candidates))]


def _shown(other: Gene, gene: Gene) -> str:
    if other is gene:
        return "[this gene]"
    if other.strand != gene.strand:
        return f"{other.product} (other strand)"
    return other.product


def repeat_arrays(candidates: list[Candidate], data: Path, within: int) -> list[Candidate]:
    """Describe the arrays of repeats within this many base pairs of each candidate."""
    found = [{"repeats": "not searched: there is no nucleotide sequence"} for _ in candidates]
    by_contig: defaultdict[str, list[int]] = defaultdict(list)
    for n, candidate in enumerate(candidates):
        by_contig[candidate.get("contig", "")].append(n)
    for contig, sequence in genomes.contigs(data):
        for n in by_contig.get(contig, ()):
            offset = max(0, candidates[n]["start"] - 1 - within)
            described = (
                f"{len(starts)} repeats of {unit} ({len(unit)} bp) at {offset + starts[0] + 1}-{offset + starts[-1] + len(unit)}"
                for starts, unit in arrays(sequence[offset : candidates[n]["end"] + within])
            )
            found[n] = {"repeats": "; ".join(described) or f"none within {within:,} bp"}
    return found


def arrays(sequence: str) -> Iterator[tuple[list[int], str]]:
    """Where each array's repeats start, and the repeat: words that recur at even distances, with unlike text between."""
    places: defaultdict[str, list[int]] = defaultdict(list)
    for start in range(len(sequence) - SEED + 1):
        places[sequence[start : start + SEED]].append(start)
    chains = [chain for word, starts in places.items() if "N" not in word for chain in _chains(starts)]
    taken: list[range] = []
    for chain in sorted(chains, key=len, reverse=True):
        if not any(chain[0] < span.stop and span.start < chain[-1] for span in taken):
            left = _conserved(sequence, chain, -1, -1)
            right = _conserved(sequence, chain, SEED, 1)
            starts = [start - left for start in chain]
            length = left + SEED + right
            taken.append(range(starts[0], starts[-1] + length))
            if min(b - a for a, b in pairwise(starts)) - length >= SEED:  # or it is a tandem repeat
                copies = [sequence[start : start + length] for start in starts]
                yield starts, max(copies, key=copies.count)


def _chains(starts: list[int]) -> Iterator[list[int]]:
    chain = starts[:1]
    for start in [*starts[1:], -1]:
        if start - chain[-1] in PERIODS:
            chain.append(start)
        else:
            if len(chain) >= FEWEST_REPEATS:
                yield chain
            chain = [start]


def _conserved(sequence: str, starts: list[int], first: int, step: int) -> int:
    """Count the columns, from `first` on, in which more than three copies in four agree."""
    for width in range(PERIODS.stop):
        column = [sequence[at] for start in starts if 0 <= (at := start + first + step * width) < len(sequence)]
        if max(map(column.count, "ACGT")) <= 0.75 * len(starts):
            return width
    return PERIODS.stop
