"""Anthropic's Message Batches."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime

import msgspec

from fleetable.models.batches.api import (
    CLOCK_SKEW_SECONDS,
    BatchApi,
    Json,
    Payloads,
    Result,
    cancelled,
    expired,
    failure_of,
)
from fleetable.models.failures import status_of_type

_PATH = "/v1/messages/batches"


class AnthropicBatches(BatchApi):
    MAX_CALLS = 100_000
    MAX_BYTES = 256_000_000

    async def submit(self, name: str, calls: Payloads) -> str:
        requests = [{"custom_id": id, "params": msgspec.Raw(payload)} for id, payload in calls]
        return (await self.post(_PATH, {"requests": requests}))["id"]

    async def find(self, name: str, calls: int, since: float) -> list[str]:
        """A batch carries no name of ours, so only its size and age tell. Its results settle the matter."""
        found: list[tuple[float, str]] = []
        async for batch in self._newest_first():
            delay = datetime.fromisoformat(batch["created_at"]).timestamp() - since
            if delay <= -CLOCK_SKEW_SECONDS:
                break
            if delay < 2 * CLOCK_SKEW_SECONDS and sum(batch["request_counts"].values()) == calls:
                found.append((abs(delay), batch["id"]))
        return [id for _, id in sorted(found)]

    async def _newest_first(self) -> AsyncIterator[Json]:
        cursor = ""
        while True:
            page = await self.get(f"{_PATH}?limit=100{cursor}")
            for batch in page["data"]:
                yield batch
            if not (page.get("has_more") and page["data"]):
                return
            cursor = f"&after_id={page['last_id']}"

    async def ended(self, id: str) -> Json | None:
        batch = await self.get(f"{_PATH}/{id}")
        return batch if batch["processing_status"] == "ended" else None

    async def results(self, batch: Json, calls: Sequence[str]) -> AsyncIterator[Result]:
        # `results_url` names this path. It is not followed, so that the key goes only to the study's own server.
        async for line in self.lines(f"{_PATH}/{batch['id']}/results"):
            yield line["custom_id"], _reply_or_reason(line["result"])


def _reply_or_reason(result: Json) -> Json | Exception:
    if result["type"] == "succeeded":
        return result["message"]
    if result["type"] == "errored":
        return failure_of(status_of_type(result["error"]["error"]["type"]), result["error"])
    return cancelled() if result["type"] == "canceled" else expired()
