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
        with store.connect() as connection:
            agents = read_events(connection, job.trial)
        if not agents:
            return
        about = {"fleetable.arm": job.arm.name, "fleetable.item": job.item.id, "fleetable.epoch": job.epoch}
        about |= {"fleetable.outcome": ending.outcome} | (
            {"error.type": ending.outcome} if ending.outcome in LOST else {}
        )
        trial = self._span(
            "invoke_workflow", job.arm.name, None, [e for events in agents.values() for e in events], about
        )
        for name, events in agents.items():
            agent = self._span(
                "invoke_agent", name, trial, events, {"gen_ai.agent.name": name, "gen_ai.conversation.id": job.trial}
            )
            calls, heard = {}, []
            for event in events:
                heard += event.inputs
                if event.step.kind.startswith("model"):
                    self._chat(job, agent, event, heard)
                    calls |= {call.id: call.name for call in event.result.message.tool_calls} if event.result else {}
                    heard = []
                elif event.step.kind == "tool" and event.result:
                    heard.append(result := event.result.message)
                    tool = {"gen_ai.tool.name": calls.get(result.call_id, ""), "gen_ai.tool.call.id": result.call_id}
                    error = {"error.type": "tool_error"} if result.is_error else {}
                    self._span("execute_tool", tool["gen_ai.tool.name"], agent, [event], tool | error)

    def _chat(self, job: Job, parent: Any, event: TranscriptEvent, heard: list[Message]) -> None:
        reply, model = event.result, job.arm.settings.model
        own = model if event.step.kind == "model" else None
        about: dict[str, Any] = (
            {"gen_ai.provider.name": own.provider.catalogue or own.vendor, "gen_ai.request.model": own.model_id}
            if own
            else {}
        )
        if reply is None:
            about["error.type"] = (json.loads(event.step.result) or ["interrupted"])[0]
        else:
            about |= {
                "gen_ai.response.model": reply.stack.model,
                "gen_ai.response.finish_reasons": [_FINISH[reply.stop]],
            }
            if usage := reply.usage:
                about |= {"gen_ai.usage.input_tokens": usage.prompt, "gen_ai.usage.output_tokens": usage.output}
                about |= {
                    "gen_ai.usage.cache_read.input_tokens": usage.cached,
                    "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
                }
            if self._capture:  # only what is new since the last call, so that a trace grows linearly
                about["gen_ai.input.messages"] = json.dumps([_parts(message) for message in heard])
                about["gen_ai.output.messages"] = json.dumps(
                    [_parts(reply.message) | {"finish_reason": _FINISH[reply.stop]}]
                )
        self._span(
            "chat", about.get("gen_ai.request.model") or about.get("gen_ai.response.model", ""), parent, [event], about
        )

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
        span.end(int(max(event.step.started + event.step.seconds for event in events) * 1e9))
        return span


def _parts(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": message.call_id, "response": message.content}],
        }
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    return {
        "role": message.role,
        "parts": [{"type": "text", "content": message.content}] * bool(message.content) + calls,
    }
