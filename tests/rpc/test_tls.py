import asyncio

import pytest
import trustme

from csilink.csi.errors import InputError
from csilink.link import Link
from csilink.rpc.client.async_connection import AsyncConnection
from csilink.rpc.client.target import ServiceTarget
from csilink.rpc.descriptors import SERVICES
from csilink.rpc.settings import ClientSettings, ServiceSettings
from csilink.rpc.status import UnavailableError
from csilink.rpc.tls import load_server_credentials
from csilink.v1 import channel_pb2, report_pb2

REQUEST = channel_pb2.CarryRequest(
    batch=report_pb2.ReportBatch(
        reports=[report_pb2.Report(bits=report_pb2.BitPayload(data=b"a", num_bits=8))]
    )
)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Files as Windows saves them: with a BOM and CRLF."""
    directory, trusted_ca, other_ca = tmp_path_factory.mktemp("pem"), trustme.CA(), trustme.CA()
    blobs = {"ca": trusted_ca.cert_pem, "other-ca": other_ca.cert_pem}
    for name, ca in ("server", trusted_ca), ("client", trusted_ca), ("untrusted", other_ca):
        issued = ca.issue_cert("127.0.0.1", f"{name}.example")
        blobs |= {name: issued.cert_chain_pems[0], f"{name}-key": issued.private_key_pem}
    for name, blob in blobs.items():
        (directory / name).write_text(blob.bytes().decode(), "utf-8-sig", newline="\r\n")
    return {name: directory / name for name in blobs}


def get_server_settings(pem):
    return {"tls_cert": pem["server"], "tls_key": pem["server-key"]}


def get_client_settings(pem, name):
    return {"tls_ca": pem["ca"], "tls_client_cert": pem[name], "tls_client_key": pem[f"{name}-key"]}


def assert_refused(service, **settings):
    with pytest.raises(UnavailableError, match="check the TLS settings"):
        service.open_connection(retry_s=0, **settings).send_request(REQUEST)


def test_a_client_checks_the_services_certificate(start_service, pem):
    service = start_service("fake", **get_server_settings(pem))
    for address, name in (
        (None, None),
        (None, "server.example"),
        (f"{service.address},{service.address}", None),
    ):
        assert (
            service.open_connection(address, tls_ca=pem["ca"], tls_server_name=name)
            .send_request(REQUEST)
            .batch
            == REQUEST.batch
        )
    assert_refused(service)
    assert_refused(service, tls_ca=pem["other-ca"])
    assert_refused(service, tls_ca=pem["ca"], tls_server_name="another.example")


def test_mutual_tls_accepts_only_clients_of_its_ca(start_service, pem, monkeypatch, cli):
    service = start_service("fake", **get_server_settings(pem), tls_client_ca=pem["ca"])
    assert_refused(service)
    assert_refused(service, tls_ca=pem["ca"])
    assert_refused(service, **get_client_settings(pem, "untrusted"))
    assert service.read_metric("csilink_requests_total") == 0

    for name, path in get_client_settings(pem, "client").items():
        monkeypatch.setenv(f"CSILINK_{name.upper()}", str(path))
    assert service.open_connection().send_request(REQUEST).batch == REQUEST.batch
    assert cli("health", service.address).status == 0

    async def send_async_request():
        connection = AsyncConnection(ServiceTarget(SERVICES["channel"], service.address, ClientSettings()))
        response = await connection.send_request(REQUEST)
        await connection.aclose()
        return response

    assert asyncio.run(send_async_request()).batch == REQUEST.batch


def test_tls_variables_do_not_reach_services_that_csilink_starts_itself(services, pem, monkeypatch, uma):
    monkeypatch.setenv("CSILINK_TLS_CA", str(pem["ca"]))
    with Link.remote("tiny", **services.keywords) as link:
        assert link.run(uma[:1], domain="angle-delay").outcomes == ["delivered"]
    with pytest.raises(UnavailableError, match="TLS"):
        Link.remote("tiny", **services.addresses)


def test_files_that_are_invalid_are_named(pem):
    for cert, key, reason in [
        (pem["server"], pem["client-key"], "is not the private key of"),
        (pem["server-key"], pem["server"], "holds no certificate"),
        (pem["server"], pem["server"].with_name("missing"), "cannot read"),
    ]:
        with pytest.raises(InputError, match=reason):
            load_server_credentials(ServiceSettings(tls_cert=cert, tls_key=key))
    with pytest.raises(InputError, match="requires tls_ca"):
        ClientSettings(tls_client_cert=pem["client"], tls_client_key=pem["client-key"])


@pytest.mark.acceptance
def test_the_demo_runs_through_three_services_with_mutual_tls(start_service, pem, monkeypatch, cli):
    settings = get_server_settings(pem) | {"tls_client_ca": pem["ca"]}
    addresses = [f"--{name}={start_service(name, **settings).address}" for name in SERVICES]
    monkeypatch.setenv("CSILINK_TLS_CA", str(pem["ca"]))
    refused = cli("demo", *addresses)
    assert refused.status == 2 and "TLS" in refused.err
    monkeypatch.setenv("CSILINK_TLS_CLIENT_CERT", str(pem["client"]))
    monkeypatch.setenv("CSILINK_TLS_CLIENT_KEY", str(pem["client-key"]))
    assert "lossless" in cli("demo", *addresses).out
