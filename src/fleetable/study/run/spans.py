"""OpenTelemetry spans in the GenAI conventions, made from a trial's steps when it ends."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fleetable.agent.transcript import TranscriptEvent, read_events
from fleetable.core.extras import require
from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST
from fleetable.journal.store import Store
from fleetable.models.calls import Reply
from fleetable.study.run.execute import Ending
from fleetable.study.run.plan import Job

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_FINISH = {"end": "stop", "length": "length", "allowance": "length", "refusal": "content_filter"}


@contextmanager
def tracing() -> Iterator["Spans"]:
    """The standard OTEL_EXPORTER_OTLP_* variables say where spans go."""
    sdk, export = require("opentelemetry.sdk.trace", "otel"), require("opentelemetry.sdk.trace.export", "otel")
    otlp = require("opentelemetry.exporter.otlp.proto.http.trace_exporter", "otel")
    resource = sdk.Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "fleetable")})
    provider = sdk.TracerProvider(resource=resource)
    provider.add_span_processor(export.BatchSpanProcessor(otlp.OTLPSpanExporter(), max_queue_size=65_536))
    try:
        yield Spans(provider.get_tracer("fleetable"))
    finally:
        provider.shutdown()


class Spans:
    def __init__(self, tracer: Any) -> None:
        self._tracer = tracer
        self._trace = require("opentelemetry.trace", "otel")
        self._capture = os.environ.get(CAPTURE, "").lower() == "true"

    def emit(self, store: Store, job: Job, ending: Ending) -> None:
        """Send a trial's spans: one for the trial, one for each agent, and one for each call of a model or a tool."""
        with store.connect() as connection:
            agents = read_events(connection, job.trial)
        if not agents:
            return
        attributes = {
            "fleetable.arm": job.arm.name,
            "fleetable.item": job.item.id,
            "fleetable.epoch": job.epoch,
            "fleetable.outcome": ending.outcome,
        }
        if ending.outcome in LOST:
            attributes["error.type"] = ending.outcome
        all_events = [event for events in agents.values() for event in events]
        trial = self._span("invoke_workflow", job.arm.name, None, all_events, attributes)
        for name, events in agents.items():
            self._agent(job, trial, name, events)

    def _agent(self, job: Job, parent: Any, name: str, events: list[TranscriptEvent]) -> None:
        attributes = {"gen_ai.agent.name": name, "gen_ai.conversation.id": job.trial}
        agent = self._span("invoke_agent", name, parent, events, attributes)
        tool_names: dict[str, str] = {}
        new_messages: list[Message] = []
        for event in events:
            new_messages += event.inputs
            if event.step.is_model_call:
                self._chat(job, agent, event, new_messages)
                new_messages = []
                if event.result:
                    tool_names |= {call.id: call.name for call in event.result.message.tool_calls}
            elif event.step.kind == "tool" and event.result:
                result = event.result.message
                new_messages.append(result)
                self._tool(agent, event, tool_names.get(result.call_id, ""), result)

    def _tool(self, parent: Any, event: TranscriptEvent, name: str, result: Message) -> None:
        attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": result.call_id}
        if result.is_error:
            attributes["error.type"] = "tool_error"
        self._span("execute_tool", name, parent, [event], attributes)

    def _chat(self, job: Job, parent: Any, event: TranscriptEvent, new_messages: list[Message]) -> None:
        attributes: dict[str, Any] = {}
        model = job.arm.settings.model
        if model and event.step.kind == "model":  # a call with a purpose may have gone to another model
            attributes["gen_ai.provider.name"] = model.provider.catalogue or model.vendor
            attributes["gen_ai.request.model"] = model.model_id
        if event.result is None:
            attributes["error.type"] = (json.loads(event.step.result) or ["interrupted"])[0]
        else:
            attributes |= self._of_reply(event.result, new_messages)
        name = attributes.get("gen_ai.request.model") or attributes.get("gen_ai.response.model", "")
        self._span("chat", name, parent, [event], attributes)

    def _of_reply(self, reply: Reply, new_messages: list[Message]) -> dict[str, Any]:
        finish = _FINISH[reply.stop]
        attributes: dict[str, Any] = {
            "gen_ai.response.model": reply.stack.model,
            "gen_ai.response.finish_reasons": [finish],
        }
        if reply.shared:  # Its tokens are in the span of the call that was paid for.
            attributes["fleetable.shared"] = True
        elif usage := reply.usage:
            attributes["gen_ai.usage.input_tokens"] = usage.prompt
            attributes["gen_ai.usage.output_tokens"] = usage.output
            attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cached
            attributes["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_write
        if self._capture:  # only what is new since the last call, so that a trace grows linearly
            attributes["gen_ai.input.messages"] = json.dumps([_parts(message) for message in new_messages])
            attributes["gen_ai.output.messages"] = json.dumps([_parts(reply.message) | {"finish_reason": finish}])
        return attributes

    def _span(
        self, operation: str, name: str, parent: Any, events: list[TranscriptEvent], attributes: dict[str, Any]
    ) -> Any:
        trace = self._trace
        span = self._tracer.start_span(
            f"{operation} {name}".strip(),
            trace.set_span_in_context(parent) if parent else None,
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            attributes | {"gen_ai.operation.name": operation},
            start_time=int(min(event.step.started for event in events) * 1e9),
        )
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)
        span.end(int(max(event.step.finished for event in events) * 1e9))
        return span


def _parts(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": message.call_id, "response": message.content}],
        }
    parts = [{"type": "text", "content": message.content}] if message.content else []
    for call in message.tool_calls:
        parts.append({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments})
    return {"role": message.role, "parts": parts}
