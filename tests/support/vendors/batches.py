"""The three vendors' batch endpoints, in front of a scripted model.

Each call in a batch is checked as a single one is, and results come back in reverse order. A script gives a call's reply,
an `error(…)`, or one of the fates below.
"""

import json
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pkgutil import resolve_name

from aiohttp import web

from tests.support.server import Say, ScriptedServer, Seen, error
from tests.support.vendors import replies, rules, sdk_types

EXPIRED, CANCELLED, NO_RESULT = object(), object(), object()
PAGE = 2
"""A list has so few batches on a page that every search has to turn one."""

_ANTHROPIC_ERRORS = {400: "invalid_request_error", 404: "not_found_error", 500: "api_error", 529: "overloaded_error"}
_GOOGLE_CODES = {400: 3, 404: 5, 500: 13, 529: 14}


@dataclass
class Batch:
    id: str
    calls: dict
    """What each call asked, by its id."""
    label: object = None
    created: float = field(default_factory=time.time)
    results: dict | None = None
    error: dict | None = None
    """Set for one of OpenAI's that failed its validation."""


class BatchServer(ScriptedServer):
    def __init__(self, *arguments, **options):
        self.batches, self.files = {}, {}
        self.is_held = False
        """While this is set, no batch ends."""
        self.before_create = self.after_create = self.on_poll = lambda batch: None
        """Each may give a response to send in place of the usual one."""
        super().__init__(*arguments, **options)

    @property
    def sizes(self):
        return [len(batch.calls) for batch in self.batches.values()]

    def routes(self):
        return [
            *super().routes(),
            web.post("/v1/messages/batches", self._anthropic_create),
            web.get("/v1/messages/batches", self._anthropic_list),
            web.get("/v1/messages/batches/{id}", self._polled(self._anthropic_batch)),
            web.get("/v1/messages/batches/{id}/results", self._anthropic_results),
            web.post("/v1/files", self._openai_upload),
            web.get("/v1/files/{kind}-{id}/content", self._openai_results),
            web.post("/v1/batches", self._openai_create),
            web.get("/v1/batches", self._openai_list),
            web.get("/v1/batches/{id}", self._polled(self._openai_batch)),
            web.post("/v1beta/models/{name}:batchGenerateContent", self._gemini_create),
            web.get("/v1beta/batches", self._gemini_list),
            web.get("/v1beta/batches/{id}", self._polled(self._gemini_batch)),
        ]

    def _create(self, request, protocol, calls, describe, label=None, **from_url):
        batch = Batch(f"b{len(self.batches)}", {}, label)
        for id, body in calls:
            seen = Seen(protocol, body | from_url, dict(request.headers), len(json.dumps(body)), request, from_url)
            if id in batch.calls or not re.fullmatch(r"[\w-]{1,64}", id) or body.get("stream"):
                return self._refuse(f"{id} is a duplicate, is malformed, or asks for a stream")
            if self.strict and (refusal := rules.refusal(seen)):
                return self._refuse(refusal[1])
            batch.calls[id] = seen
        if (instead := self.before_create(batch)) is not None:
            return instead
        self.batches[batch.id] = batch
        instead = self.after_create(batch)
        return web.json_response(describe(batch)) if instead is None else instead

    def _refuse(self, words):
        self.refusals.append(words)
        return error(400, words)

    def _polled(self, describe):
        async def handle(request):
            batch = self.batches.get(request.match_info["id"])
            if batch is None:
                return error(404, "no such batch")
            if (instead := self.on_poll(batch)) is not None:
                return instead
            if batch.results is None and not self.is_held:
                batch.results = (
                    {} if batch.error else {id: self._run(seen) for id, seen in reversed(batch.calls.items())}
                )
            return web.json_response(describe(batch))

        return handle

    def _run(self, seen):
        self.count += 1
        self.requests += [seen] * self.keep
        reply = self.script(seen)
        if not isinstance(reply, str | Say):
            return reply
        return replies.build(seen, Say(reply) if isinstance(reply, str) else reply)[0]

    def _page(self, after):
        newest_first = list(reversed(self.batches))
        rest = newest_first[newest_first.index(after) + 1 :] if after else newest_first
        return [self.batches[id] for id in rest[:PAGE]], len(rest) > PAGE

    def _typed(self, name, data):
        """Pass a reply through the SDK's type of this name."""
        if not self.strict:
            return data
        built = resolve_name(name).model_validate_json(json.dumps(data))
        return built.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def _problem(self, name, body):
        return self.strict and sdk_types._check(body, resolve_name(name))

    async def _anthropic_create(self, request):
        body = await request.json()
        least = {"params": {"model": "m", "max_tokens": 1, "messages": []}}  # `_create` checks each call itself.
        envelope = body | {"requests": [call | least for call in body["requests"]]}
        if words := self._problem("anthropic.types.messages:BatchCreateParams", envelope):
            return self._refuse(words)
        calls = [(call["custom_id"], call["params"]) for call in body["requests"]]
        return self._create(request, "messages", calls, self._anthropic_batch)

    def _anthropic_batch(self, batch):
        counts = dict.fromkeys(("processing", "succeeded", "errored", "expired", "canceled"), 0)
        counts["processing" if batch.results is None else "succeeded"] = len(batch.calls)
        created, expires = (datetime.fromtimestamp(batch.created + days * 86_400, UTC).isoformat() for days in (0, 1))
        found = {
            "id": batch.id,
            "type": "message_batch",
            "created_at": created,
            "expires_at": expires,
            "request_counts": counts,
        }
        found["processing_status"] = "in_progress" if batch.results is None else "ended"
        found["results_url"] = None if batch.results is None else f"{self.url}/v1/messages/batches/{batch.id}/results"
        return self._typed("anthropic.types.messages:MessageBatch", found)

    async def _anthropic_list(self, request):
        page, has_more = self._page(request.query.get("after_id"))
        ends = {"first_id": page[0].id, "last_id": page[-1].id} if page else {}
        return web.json_response({"data": list(map(self._anthropic_batch, page)), "has_more": has_more, **ends})

    async def _anthropic_results(self, request):
        lines = []
        for id, reply in self.batches[request.match_info["id"]].results.items():
            if isinstance(reply, dict):
                result = {"type": "succeeded", "message": reply}
            elif isinstance(reply, web.Response):
                inner = {"type": _ANTHROPIC_ERRORS[reply.status], "message": json.loads(reply.text)["error"]["message"]}
                result = {"type": "errored", "error": {"type": "error", "error": inner}}
            elif reply is NO_RESULT:
                continue
            else:
                result = {"type": "expired" if reply is EXPIRED else "canceled"}
            lines.append(
                self._typed(
                    "anthropic.types.messages:MessageBatchIndividualResponse", {"custom_id": id, "result": result}
                )
            )
        return _jsonl(lines)

    async def _openai_upload(self, request):
        form = await request.post()
        if form["purpose"] != "batch" or not form["file"].filename.endswith(".jsonl"):
            return self._refuse("a batch's file is .jsonl, with the purpose batch")
        id = f"file-{len(self.files)}"
        with form["file"].file as file:
            self.files[id] = file.read()
        found = {"id": id, "object": "file", "bytes": len(self.files[id]), "created_at": 1, "status": "processed"}
        return web.json_response(
            self._typed("openai.types:FileObject", found | {"filename": "f.jsonl", "purpose": "batch"})
        )

    async def _openai_create(self, request):
        body = await request.json()
        if words := self._problem("openai.types:BatchCreateParams", body):
            return self._refuse(words)
        lines = list(map(json.loads, self.files[body["input_file_id"]].splitlines()))
        if any((line["method"], line["url"]) != ("POST", body["endpoint"]) for line in lines):
            return self._refuse("each line must POST to the batch's endpoint")
        protocol = {"/v1/responses": "responses", "/v1/chat/completions": "chat"}[body["endpoint"]]
        return self._create(
            request, protocol, [(line["custom_id"], line["body"]) for line in lines], self._openai_batch, body
        )

    def _openai_batch(self, batch):
        found = batch.label | {
            "id": batch.id,
            "object": "batch",
            "created_at": int(batch.created),
            "status": "in_progress",
        }
        if batch.results is not None and batch.error:
            found |= {"status": "failed", "errors": {"object": "list", "data": [batch.error]}}
        elif batch.results is not None:
            found["status"] = _ending(batch, "completed", "expired", "cancelled")
            for kind in {"output" if isinstance(reply, dict) else "error" for reply in batch.results.values()}:
                found[f"{kind}_file_id"] = f"{kind}-{batch.id}"
        return self._typed("openai.types:Batch", found)

    async def _openai_list(self, request):
        page, has_more = self._page(request.query.get("after"))
        return web.json_response({"object": "list", "data": list(map(self._openai_batch, page)), "has_more": has_more})

    async def _openai_results(self, request):
        """The SDK has no type for these lines. They follow OpenAI's guide to batches."""
        lines = []
        for id, reply in self.batches[request.match_info["id"]].results.items():
            line = {"id": f"batch_req_{id}", "custom_id": id, "response": None, "error": None}
            if isinstance(reply, dict) != (request.match_info["kind"] == "output") or reply in (NO_RESULT, CANCELLED):
                continue
            if isinstance(reply, dict):
                body = (
                    replies.through_sdk("chat" if "choices" in reply else "responses", reply) if self.strict else reply
                )
                line["response"] = {"status_code": 200, "request_id": "r", "body": body}
            elif reply is EXPIRED:
                line["error"] = {"code": "batch_expired", "message": "It did not run in time."}
            else:
                line["response"] = {"status_code": reply.status, "request_id": "r", "body": json.loads(reply.text)}
            lines.append(line)
        return _jsonl(lines)

    async def _gemini_create(self, request):
        """The SDK has converters for the envelope, and no types. A test has the SDK itself use these routes."""
        batch = (await request.json())["batch"]
        calls = [(call["metadata"]["key"], call["request"]) for call in batch["inputConfig"]["requests"]["requests"]]
        return self._create(
            request, "gemini", calls, self._gemini_batch, batch["displayName"], model=request.match_info["name"]
        )

    def _gemini_batch(self, batch):
        metadata = {"displayName": batch.label, "state": "BATCH_STATE_RUNNING"}
        if batch.results is not None:
            metadata["state"] = "BATCH_STATE_" + _ending(batch, "SUCCEEDED", "EXPIRED", "CANCELLED")
            entries = []
            for id, reply in batch.results.items():
                if isinstance(reply, dict):
                    entries.append({"metadata": {"key": id}, "response": reply})
                elif isinstance(reply, web.Response):
                    status = {
                        "code": _GOOGLE_CODES[reply.status],
                        "message": json.loads(reply.text)["error"]["message"],
                    }
                    entries.append({"metadata": {"key": id}, "error": status})
            typed = [self._typed("google.genai.types:InlinedResponse", entry) for entry in entries]
            metadata["output"] = {"inlinedResponses": {"inlinedResponses": typed}}
        return {"name": f"batches/{batch.id}", "metadata": metadata, "done": batch.results is not None}

    async def _gemini_list(self, request):
        page, has_more = self._page(request.query.get("pageToken"))
        found = {"operations": list(map(self._gemini_batch, page))} if page else {}
        return web.json_response(found | ({"nextPageToken": page[-1].id} if has_more else {}))


def _ending(batch, completed, expired, cancelled):
    if CANCELLED in batch.results.values():
        return cancelled
    return expired if EXPIRED in batch.results.values() else completed


def _jsonl(lines):
    return web.Response(
        body="".join(json.dumps(line) + "\n" for line in lines).encode(), content_type="application/binary"
    )
