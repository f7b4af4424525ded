"""Each cloud's own library signs in, with made-up credentials, at a token server on loopback."""

import datetime
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives.asymmetric import rsa

from fleetable import Stopped
from tests.support.proxy import private_pem
from tests.support.server import error
from tests.support.studies import Bench, add, sums
from tests.support.vendors.clouds import aws_frame, aws_stream
from tests.support.vendors.readme import assert_passes, example

BEDROCK = "bedrock/global.anthropic.claude-sonnet-5-5"
MODELS = ["vertex/gemini-3.8-flash", BEDROCK, "azure/gpt-6.1-sol"]


class TokenHandler(BaseHTTPRequestHandler):
    """One reply serves all three libraries, since each reads only its own fields."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        tokens = self.server
        tokens.issued += 1
        token, expiry = f"made-up-token-{tokens.issued}", int(time.time()) + tokens.lifetime
        reply = {"access_token": token, "expires_in": tokens.lifetime, "expires_on": expiry, "token_type": "Bearer"}
        reply |= {"AccessKeyId": "MADEUP", "SecretAccessKey": "made-up-secret", "Token": token}
        reply["Expiration"] = datetime.datetime.fromtimestamp(expiry, datetime.UTC).isoformat()
        self.send_response(400 if tokens.refuses else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"error": "invalid_grant"} if tokens.refuses else reply).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def private_key():
    return private_pem(rsa.generate_private_key(65537, 2048)).decode()


@pytest.fixture(autouse=True)
def tokens(tmp_path, monkeypatch, private_key):
    tokens = ThreadingHTTPServer(("127.0.0.1", 0), TokenHandler)
    tokens.issued, tokens.lifetime, tokens.refuses = 0, 3600, False
    threading.Thread(target=tokens.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{tokens.server_port}/token"
    account = {"type": "service_account", "project_id": "made-up", "client_email": "tests@made-up.test"}
    (tmp_path / "account.json").write_text(json.dumps(account | {"private_key": private_key, "token_uri": url}))
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "CLOUD_ML_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    variables = {
        "HOME": tmp_path,
        "GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "account.json",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": "eu-west-1",
        "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
        "IDENTITY_ENDPOINT": url,
        "IDENTITY_HEADER": "made-up",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    yield tokens
    tokens.shutdown()
    tokens.server_close()


def token_of(seen):
    return seen.headers.get("X-Amz-Security-Token") or seen.headers["Authorization"].removeprefix("Bearer ")


VERTEX = "/v1/projects/made-up/locations/global/publishers"


@pytest.mark.parametrize(
    ("name", "stream", "path"),
    [
        ("vertex/gemini-3.8-flash", False, f"{VERTEX}/google/models/gemini-3.8-flash:generateContent"),
        ("vertex/claude-sonnet-5-5", True, f"{VERTEX}/anthropic/models/claude-sonnet-5-5:streamRawPredict"),
        (BEDROCK, False, "/model/global.anthropic.claude-sonnet-5-5/invoke"),
        (BEDROCK, True, "/model/global.anthropic.claude-sonnet-5-5/invoke-with-response-stream"),
        ("azure/gpt-6.1-sol", True, "/openai/v1/responses"),
        ("azure/claude-sonnet-5-5", False, "/anthropic/v1/messages"),
    ],
)
def test_the_readme_example_passes_on_each_cloud_with_one_sign_in(tmp_path, server, tokens, name, stream, path):
    assert_passes(example(tmp_path / "study", server, name=name, base_url=server.url, stream=stream), server)
    assert {(seen.http.path, token_of(seen)) for seen in server.requests} == {(path, "made-up-token-1")}
    assert tokens.issued == 1


@pytest.mark.parametrize("name", MODELS)
def test_a_token_near_its_end_is_renewed_and_reaches_no_file(tmp_path, server, tokens, name):
    tokens.lifetime = 60
    server.script = lambda seen: error(400, f"Something about {token_of(seen)}")
    bench = Bench(tmp_path / "study", {"name": name, "base_url": server.url}, sums(2), limits={"concurrency": 1}).run()
    assert len(set(map(token_of, server.requests))) == 2
    assert [trial["error"] for trial in bench.trials()] == ["HTTP 400: Something about [key]"] * 2


@pytest.mark.parametrize(("name", "remedy"), list(zip(MODELS, ["gcloud auth", "aws sso", "az login"], strict=True)))
def test_a_refused_sign_in_stops_the_run_with_the_remedy(tmp_path, server, tokens, name, remedy):
    tokens.refuses = True
    bench = Bench(tmp_path / "study", {"name": name, "base_url": server.url}, sums(1))
    with pytest.raises(Stopped, match=f"signing in failed.*\n.*{remedy}"):
        bench.run()
    assert (server.count, bench.trials()) == (0, [])


@pytest.mark.parametrize(
    ("name", "variable", "header"),
    [(BEDROCK, "AWS_BEARER_TOKEN_BEDROCK", "Authorization"), ("azure/gpt-6.1-sol", "AZURE_OPENAI_API_KEY", "api-key")],
)
def test_a_key_takes_the_place_of_signing_in(tmp_path, server, tokens, monkeypatch, name, variable, header):
    monkeypatch.setenv(variable, "made-up-key")
    Bench(tmp_path / "study", {"name": name, "base_url": server.url}, sums(1)).run()
    assert (server.requests[0].headers[header].endswith("made-up-key"), tokens.issued) == (True, 0)


def test_bedrocks_signature_fits_the_request_as_it_arrives(tmp_path, server):
    async def script(seen):
        names = seen.headers["Authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
        headers = {name: seen.http.headers[name] for name in names}
        request = AWSRequest("POST", server.url + seen.http.raw_path, headers, await seen.http.read())
        request.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials("MADEUP", "made-up-secret"), "bedrock", "eu-west-1")
        signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        return add(seen) if seen.headers["Authorization"].endswith(signature) else error(403, "bad signature")

    server.script = script
    model = {"name": "bedrock/arn:aws:bedrock:eu-west-1:1:application-inference-profile/ab", "base_url": server.url}
    assert Bench(tmp_path / "study", model, sums(1)).run().only()["scores"] == {"numeric": 1}


def test_an_exception_inside_bedrocks_stream_is_retried(tmp_path, server):
    throttled = aws_frame({"message": "Slow down."}, message_type="exception", exception_type="throttlingException")
    server.script = lambda seen: aws_stream(throttled) if server.count == 1 else add(seen)
    bench = Bench(tmp_path / "study", {"name": BEDROCK, "base_url": server.url, "stream": True}, sums(1))
    assert (bench.run().only()["scores"], server.count) == ({"numeric": 1}, 2)
