"""A campaign ends in a shortlist and its accounts. They are stored with each round, so their fields keep their names."""

from typing import Any

from msgspec import Struct

from fleetable.apps.funnel.accounts import StageAccount
from fleetable.apps.funnel.candidate import CandidateEvent, VerifierVerdict


class ShortlistEntry(Struct, omit_defaults=True):
    """An entry is a candidate that goes to the verifier."""

    id: str
    shown: dict[str, Any]
    fields: dict[str, Any]
    trail: list[CandidateEvent]
    dossier: str = ""
    rejected_by: str = ""
    """A reject that is verified as part of the audit names the stage that rejected it."""
    verdict: VerifierVerdict | None = None


class CampaignResult(Struct):
    accounts: list[StageAccount]
    audit: StageAccount
    entries: list[ShortlistEntry]
    planted: dict[str, int]
    usd_each: float | None
    """A verification costs this much if its verdict names no cost."""
    population: int = 0
    rejected: dict[str, list[CandidateEvent]] = {}
    """A rerun keeps the trails of the candidates that it dropped, if the first run sent them to the verifier."""
