"""Credentials from PEM files. OpenSSL checks them first, because gRPC does not say what is wrong with one."""

import ssl
from pathlib import Path

import grpc

from csilink.csi.errors import InputError
from csilink.rpc.settings import ClientSettings, ServiceSettings


def load_server_credentials(settings: ServiceSettings) -> grpc.ServerCredentials | None:
    """Return None without TLS, or raise `InputError` naming a file that cannot be used."""
    if not (settings.tls_cert and settings.tls_key):
        return None
    client_ca = _read_certificates(settings.tls_client_ca) if settings.tls_client_ca else None
    key_pair = _read_key_pair(settings.tls_key, settings.tls_cert)
    return grpc.ssl_server_credentials([key_pair], client_ca, require_client_auth=client_ca is not None)


def load_client_credentials(settings: ClientSettings) -> grpc.ChannelCredentials | None:
    """Return None without TLS, or raise `InputError` naming a file that cannot be used."""
    if not settings.tls_ca:
        return None
    key, cert = settings.tls_client_key, settings.tls_client_cert
    return grpc.ssl_channel_credentials(
        _read_certificates(settings.tls_ca), *(_read_key_pair(key, cert) if key and cert else ())
    )


def _read_certificates(path: Path) -> bytes:
    pem = _read_pem(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise InputError(f"{path} holds no certificate in PEM format") from None
    return pem


def _read_key_pair(key: Path, cert: Path) -> tuple[bytes, bytes]:
    def refuse_password() -> str:
        raise InputError(f"the key {key} has a password; store it without one")

    pems = _read_pem(key), _read_certificates(cert)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, refuse_password)
    except ssl.SSLError:
        raise InputError(f"{key} is not the private key of {cert} in PEM format") from None
    return pems


def _read_pem(path: Path) -> bytes:
    try:
        return path.read_text("utf-8-sig", errors="replace").encode()
    except OSError as error:
        raise InputError(f"cannot read {path} for TLS: {error.strerror}") from None
