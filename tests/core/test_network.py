"""Every client follows the proxy and CA settings. The hosts here exist only behind the test's own proxy."""

import os
import socket
from contextlib import closing

import pytest

from fleetable import InputError, Stopped
from fleetable.agent.tools import mcp_faults
from fleetable.apps.coworker import forge
from fleetable.core.network import CA_VARIABLES, proxy_for
from tests.support.proxy import Proxy, certify
from tests.support.server import call, in_order
from tests.support.studies import sums


@pytest.fixture
def proxy(server, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in (*CA_VARIABLES, "SSL_CERT_DIR"):
            monkeypatch.delenv(name)

    def look_up(host, *arguments, real=socket.getaddrinfo, **options):
        if host not in ("127.0.0.1", "inside.test"):
            raise socket.gaierror("Only the proxy knows this name.")
        return real("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with closing(Proxy(server.port, certify("far.test", tmp_path / "ca.pem"))) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url())
        monkeypatch.setenv("HTTP_PROXY", proxy.url())
        yield proxy


@pytest.mark.parametrize("variable", CA_VARIABLES)
def test_a_model_is_reached_through_a_proxy_once_its_certificate_is_trusted(
    study, proxy, tmp_path, monkeypatch, variable
):
    bench = study(items=sums(1), model={"base_url": "https://far.test/v1"})
    with pytest.raises(Stopped, match=r"CERTIFICATE_VERIFY_FAILED.*\n.*SSL_CERT_FILE"):
        bench.run()
    bench.write(".env", f"{variable}={tmp_path / 'ca.pem'}")
    assert bench.run().only()["scores"] == {"numeric": 1}
    assert set(proxy.asked) == {"far.test:443"}


def test_a_missing_certificate_file_is_named(study, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "gone.pem"))
    with pytest.raises(InputError, match=r"gone\.pem: REQUESTS_CA_BUNDLE should name"):
        study().run()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxys_refusal_stops_the_run_costs_nothing_and_shows_no_password(
    study, proxy, tmp_path, monkeypatch, scheme
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", proxy.url("wrong-password"))
    model = {"base_url": f"{scheme}://far.test/v1", "max_tokens": 1000}
    bench = study(items=sums(1), model=model, limits={"tokens": 1500})  # One charged attempt would spend it.
    with pytest.raises(Stopped, match=r"said 407.*\n.*HTTPS_PROXY") as stop:
        bench.run()
    assert (len(proxy.asked), bench.trials(), "wrong-password" in str(stop.value)) == (1, [], False)
    assert not [path for path in bench.path.rglob("*") if path.is_file() and b"wrong-password" in path.read_bytes()]
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", proxy.url())
    assert bench.run().only()["outcome"] == "completed"


def test_loopback_and_hosts_in_no_proxy_are_reached_directly(proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "near.test")
    urls = ["https://far.test/v1", "https://api.near.test/v1", "http://127.0.0.1:8000/v1"]
    assert list(map(proxy_for, urls)) == [proxy.url(), None, None]


async def test_the_forges_and_mcps_clients_use_the_proxy(proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    async with forge.connect() as http, http.get("https://far.test/repos") as response:
        assert response.status == 404
    async with mcp_faults.http_client("https://far.test/mcp") as http:
        assert (await http.get("https://far.test/mcp")).status_code == 404
    assert proxy.asked == ["far.test:443"] * 2


def test_fetch_uses_the_proxy_and_still_keeps_away_from_private_addresses(study, proxy):
    hosts = ["far.test", "inside.test", "intranet"]
    script = in_order(*(call("fetch", url=f"http://{host}/page") for host in hosts), "1")
    results = study(script, items=sums(1), tools=[{"web": {}}]).run().results()
    assert ("404" in results[0], proxy.asked) == (True, ["far.test"])
    assert all("private address" in result for result in results[1:])


@pytest.mark.parametrize("asked", [call("fetch", url="http://far.test/page"), call("web_search", query="x")])
def test_a_proxy_that_refuses_the_web_tools_stops_the_run(study, proxy, monkeypatch, asked):
    monkeypatch.setenv("HTTP_PROXY", proxy.url("wrong-password"))
    web = {"search": "searxng", "url": "http://far.test"}
    with pytest.raises(Stopped, match="said 407"):
        study(in_order(asked, "1"), items=sums(1), tools=[{"web": web}]).run()
