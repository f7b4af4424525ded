"""Where each host takes calls, and how the clouds' requests and streams differ from the vendors' own."""

import base64
import json
import struct
import zlib

from aiohttp import web

_VERTEX = "/v1/projects/{project}/locations/{location}/publishers"
ROUTES = {
    "/v1/chat/completions": "chat",
    "/v1/messages": "messages",
    "/v1/responses": "responses",
    "/v1beta/models/{model}:{method:(g|streamG)enerateContent}": "gemini",
    _VERTEX + "/google/models/{model}:{method:(g|streamG)enerateContent}": "gemini",
    _VERTEX + "/anthropic/models/{model}:{method:(r|streamR)awPredict}": "messages",
    "/model/{model}/{method:invoke|invoke-with-response-stream}": "messages",
    "/openai/v1/chat/completions": "chat",
    "/openai/v1/responses": "responses",
    "/anthropic/v1/messages": "messages",
}


def fields_in_url(http):
    """Give the fields of a request that its host takes from the URL."""
    if "model" not in http.match_info:
        return {}
    streams = "stream" in http.match_info["method"]
    return {"model": http.match_info["model"]} | ({"stream": True} if streams else {})


def host_refusal(http, protocol, body):
    """Check a body, as it was sent, for what its host adds or forbids. The source is each SDK's client for that cloud."""
    if "model" not in http.match_info:
        return None
    is_rawpredict = http.match_info["method"].endswith("Predict")
    for field in ("model",) if is_rawpredict else ("model", "stream"):
        if field in body:
            return f"{field}: Extra inputs are not permitted"
    if protocol == "messages" and "anthropic_version" not in body:
        return "anthropic_version: Field required"
    if http.match_info["method"] == "streamGenerateContent" and http.query.get("alt") != "sse":
        return "This server streams only with alt=sse."
    return None


def aws_frame(payload, **headers):
    """One frame of AWS's event stream. A header's name is written with a dash for each underscore."""
    head = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        head += struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value.encode())
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(data), len(head))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + data
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_stream(*events):
    """Bedrock's stream of these events. One that is bytes is a frame already."""
    frames = [event if isinstance(event, bytes) else _aws_chunk(event) for event in events]
    return web.Response(body=b"".join(frames), content_type="application/vnd.amazon.eventstream")


def _aws_chunk(event):
    payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    return aws_frame(payload, message_type="event", event_type="chunk", content_type="application/json")
