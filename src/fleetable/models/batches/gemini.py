"""Gemini's Batch API, with the requests inline."""

from collections.abc import AsyncIterator, Sequence
from urllib.parse import quote

import msgspec

from fleetable.models.batches.api import BatchApi, Json, Payloads, Result, cancelled, expired, failure_of

_ENDINGS = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_STATUS_OF_CODE = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 14: 503, 16: 401}
"""An error here has a code of google.rpc.Code."""


class GeminiBatches(BatchApi):
    MAX_CALLS = 2000
    """This limit is ours. All replies come back in one JSON object, which must fit in memory."""
    MAX_BYTES = 20_000_000

    async def submit(self, name: str, calls: Payloads) -> str:
        model = quote(self.transport.model.model_id.removeprefix("models/"), safe="@")
        requests = [{"request": msgspec.Raw(payload), "metadata": {"key": id}} for id, payload in calls]
        batch = {"displayName": name, "inputConfig": {"requests": {"requests": requests}}}
        return (await self.post(f"/v1beta/models/{model}:batchGenerateContent", {"batch": batch}))["name"]

    async def find(self, name: str, calls: int, since: float) -> list[str]:
        cursor = ""
        while True:
            page = await self.get(f"/v1beta/batches?pageSize=100{cursor}")
            batches = page.get("operations", [])
            if found := [batch["name"] for batch in batches if batch["metadata"].get("displayName") == name]:
                return found
            if not page.get("nextPageToken"):
                return []
            cursor = f"&pageToken={quote(page['nextPageToken'], safe='')}"

    async def ended(self, id: str) -> Json | None:
        batch = await self.get(f"/v1beta/{id}")
        return batch if _state(batch) in _ENDINGS else None

    async def results(self, batch: Json, calls: Sequence[str]) -> AsyncIterator[Result]:
        entries = batch["metadata"].get("output", {}).get("inlinedResponses", {}).get("inlinedResponses", [])
        for id_by_order, entry in zip(calls, entries, strict=False):
            id = entry.get("metadata", {}).get("key", id_by_order)
            yield id, _failure(entry["error"]) if entry.get("error") else entry.get("response", {})

    def fate_of_the_rest(self, batch: Json) -> Exception:
        if _state(batch) == "FAILED":
            return _failure(batch.get("error") or {"message": "the batch failed"})
        if _state(batch) == "EXPIRED":
            return expired()
        return cancelled() if _state(batch) == "CANCELLED" else super().fate_of_the_rest(batch)


def _state(batch: Json) -> str:
    """Give the last word of a state such as BATCH_STATE_RUNNING."""
    return batch["metadata"].get("state", "").rpartition("_")[2]


def _failure(error: Json) -> Exception:
    return failure_of(_STATUS_OF_CODE.get(error.get("code", 0), 500), {"error": error})
