"""The search for a profile, and the grouping of its hits, with HMMER."""

from pathlib import Path
from typing import Any

from genomes import files

from fleetable import InputError

try:
    import pyhmmer
except ImportError:
    raise InputError("This funnel needs pyhmmer. Install it with: pip install 'fleetable[bio]'") from None

AMINO = pyhmmer.easel.Alphabet.amino()

Candidate = dict[str, Any]


def _digital(candidates: list[Candidate]) -> Any:
    """The sequences in HMMER's form, each named by its place in the batch."""
    texts = (
        pyhmmer.easel.TextSequence(name=str(n).encode(), sequence=one["sequence"]) for n, one in enumerate(candidates)
    )
    return pyhmmer.easel.DigitalSequenceBlock(AMINO, (text.digitize(AMINO) for text in texts))


def _profiles(data: Path) -> list[Any]:
    found = []
    for path in files(data, (".hmm",)):
        try:
            with pyhmmer.plan7.HMMFile(path) as file:
                found += file
        except (ValueError, EOFError, OSError) as error:
            raise InputError(f"this is no HMMER profile ({error}).", path) from None
    if not found or not all(profile.alphabet.is_amino() for profile in found):
        raise InputError("add the .hmm file of a protein family here, and no other.", data)
    return found


def _text(value: str | bytes | None) -> str:
    return value.decode() if isinstance(value, bytes) else value or ""


def search(candidates: list[Candidate], data: Path, bits: float) -> list[Candidate]:
    """Keep the candidates that a profile matches. The bar is a bit score, which unlike an E-value ignores the batch's size."""
    results: list[Candidate] = [{"keep": False, "reason": "no profile matches it"} for _ in candidates]
    profiles = _profiles(data)
    best = {}
    for profile, hits in zip(profiles, pyhmmer.hmmsearch(profiles, _digital(candidates), T=0, domT=0), strict=True):
        cutoff = profile.cutoffs.gathering1 if profile.cutoffs.gathering_available() else bits
        name = f"{_text(profile.name)} ({_text(profile.description)})".removesuffix(" ()")
        for hit in hits:
            n = int(hit.name)
            passes = hit.score >= cutoff
            standing = (passes, hit.score)
            if standing > best.get(n, (False, 0)):
                best[n] = standing
                results[n] = {
                    "keep": passes,
                    "reason": f"{hit.score:.1f} bits against a cutoff of {cutoff:.1f}",
                    "profile": name,
                    "bits": round(hit.score, 1),
                    "domain": f"{hit.best_domain.env_from}-{hit.best_domain.env_to}",
                }
    return results


def families(candidates: list[Candidate], likeness: float) -> list[str]:
    """Longest first, each protein that has no family yet founds one, with all that reach this share of its own score."""
    block = _digital(candidates)
    names = {}
    pipeline = pyhmmer.plan7.Pipeline(AMINO)
    for n in sorted(range(len(candidates)), key=lambda n: -len(candidates[n]["sequence"])):
        if n not in names:
            scores = {int(hit.name): hit.score for hit in pipeline.search_seq(block[n], block)}
            pipeline.clear()
            members = [n, *(other for other, score in scores.items() if score >= likeness * scores.get(n, score))]
            names = dict.fromkeys(members, f"like {candidates[n]['id']}") | names
    return [names[n] for n in range(len(candidates))]
