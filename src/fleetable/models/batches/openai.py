"""OpenAI's Batch API, for Responses and for chat completions."""

import io
from collections.abc import AsyncIterator, Sequence

import aiohttp
import msgspec

from fleetable.models.batches.api import (
    CLOCK_SKEW_SECONDS,
    BatchApi,
    Json,
    Payloads,
    Result,
    TooLarge,
    cancelled,
    expired,
    failure_of,
)
from fleetable.models.failures import Failure

_ENDINGS = ("completed", "failed", "expired", "cancelled")


class OpenAIBatches(BatchApi):
    MAX_CALLS = 50_000
    MAX_BYTES = 200_000_000

    async def submit(self, name: str, calls: Payloads) -> str:
        endpoint = f"/v1{self.transport.codec.PATH}"
        file = io.BytesIO()
        for id, payload in calls:
            line = {"custom_id": id, "method": "POST", "url": endpoint, "body": msgspec.Raw(payload)}
            file.write(msgspec.json.encode(line) + b"\n")
        file.seek(0)
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", file, filename=f"{name}.jsonl", content_type="application/jsonl")
        uploaded = await self.post("/files", form)
        batch = {"input_file_id": uploaded["id"], "endpoint": endpoint, "completion_window": "24h"}
        return (await self.post("/batches", batch | {"metadata": {"fleetable": name}}))["id"]

    async def find(self, name: str, calls: int, since: float) -> list[str]:
        cursor = ""
        while True:
            page = await self.get(f"/batches?limit=100{cursor}")  # The newest come first.
            batches = page["data"]
            if found := [batch["id"] for batch in batches if (batch.get("metadata") or {}).get("fleetable") == name]:
                return found
            if not (page.get("has_more") and batches) or batches[-1]["created_at"] < since - CLOCK_SKEW_SECONDS:
                return []
            cursor = f"&after={batches[-1]['id']}"

    async def ended(self, id: str) -> Json | None:
        batch = await self.get(f"/batches/{id}")
        return batch if batch["status"] in _ENDINGS else None

    async def results(self, batch: Json, calls: Sequence[str]) -> AsyncIterator[Result]:
        for file in filter(None, (batch.get("output_file_id"), batch.get("error_file_id"))):
            async for line in self.lines(f"/files/{file}/content"):
                yield line["custom_id"], _reply_or_reason(line)

    def fate_of_the_rest(self, batch: Json) -> Exception:
        if batch["status"] == "failed":  # It didn't pass validation, so no call ran.
            error = ((batch.get("errors") or {}).get("data") or [{"message": "the batch failed"}])[0]
            if error.get("code") == "token_limit_exceeded":
                return TooLarge(error.get("message"))
            return failure_of(400, {"error": error})
        if batch["status"] == "expired":
            return expired()
        return cancelled() if batch["status"] == "cancelled" else super().fate_of_the_rest(batch)


def _reply_or_reason(line: Json) -> Json | Exception:
    if response := line.get("response"):
        status = response["status_code"]
        return response["body"] if status == 200 else failure_of(status, response["body"])
    error = line.get("error") or {}
    if error.get("code") == "batch_expired":
        return expired()
    return cancelled() if error.get("code") == "batch_cancelled" else Failure("failed", str(error.get("message")))
