"""The options of a service and of a client. Each can also come from a `CSILINK_*` environment variable."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from csilink.common.options import declare_option
from csilink.common.validation import format_validation_error
from csilink.csi.errors import InputError

_MAX_DURATION_S = 7 * 24 * 3600


class _EnvironmentSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CSILINK_", env_ignore_empty=True, frozen=True)

    def __init__(self, **overrides: Any) -> None:
        try:
            super().__init__(**overrides)
        except ValidationError as error:
            raise InputError(
                f"{format_validation_error(error)}; check the options and the CSILINK_* variables"
            ) from None


class ServiceSettings(_EnvironmentSettings):
    """The options of `csilink serve`."""

    host: str = declare_option("127.0.0.1", "The address on which both ports listen.", min_length=1)
    port: int | None = declare_option(
        None, "The gRPC port; 0 selects a free one.", default_text="50051, 50052 or 50053", ge=0, le=65535
    )
    metrics_port: int | None = declare_option(
        None, "The port of /metrics.", default_text="9451, 9452 or 9453", ge=0, le=65535
    )
    model_dir: Path | None = declare_option(
        None, "A directory of model directories, which are served in addition to the shipped models."
    )
    models: Annotated[tuple[str, ...] | None, NoDecode] = declare_option(
        None, "The ids of the models to load, separated by commas.", default_text="all", min_length=1
    )
    device: str = declare_option("cpu", "The torch device of the lossy networks.")
    llm: str | None = declare_option(None, "The text model of the coder llm: a hub name or a directory.")
    workers: int = declare_option(1, "The number of processes that compute.", ge=1, le=256)
    threads: int = declare_option(
        max(2, os.process_cpu_count() or 1),
        "The number of requests that a service with one worker processes concurrently.",
        default_text="the number of cores, and at least 2",
        ge=1,
        le=1024,
    )
    queue: int = declare_option(64, "The maximum number of queued requests.", ge=1, le=65536)
    drain_s: float = declare_option(
        30, "The time allowed for accepted requests after SIGTERM.", unit="s", ge=0, le=_MAX_DURATION_S
    )
    log_level: Literal["debug", "info", "warning"] = declare_option(
        "info", "The lowest level that is logged; debug logs each report."
    )
    tls_cert: Path | None = declare_option(None, "The service's certificate chain. It enables TLS.")
    tls_key: Path | None = declare_option(None, "The private key of that certificate.")
    tls_client_ca: Path | None = declare_option(None, "Accept only clients with a certificate from this CA.")

    @field_validator("models", mode="before")
    @classmethod
    def _split_model_ids(cls, value: Any) -> Any:
        return (
            [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
        )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.workers > 1 and self.threads > 1 and "threads" in self.model_fields_set:
            raise ValueError(f"set workers ({self.workers}) or threads ({self.threads}) above 1, not both")
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise ValueError("TLS requires both tls_cert and tls_key")
        return self


class ClientSettings(_EnvironmentSettings):
    """The keyword arguments of `Link.remote` and `AsyncLink.connect`, apart from the addresses."""

    timeout_s: float = declare_option(60, "The deadline of each call.", unit="s", gt=0, le=_MAX_DURATION_S)
    retry_s: float = declare_option(
        10,
        "How long a call is retried while a service is unavailable or busy.",
        unit="s",
        ge=0,
        le=_MAX_DURATION_S,
    )
    tls_ca: Path | None = declare_option(None, "The CA of the services' certificates. It enables TLS.")
    tls_client_cert: Path | None = declare_option(None, "The client's certificate chain, for mutual TLS.")
    tls_client_key: Path | None = declare_option(None, "The private key of that certificate.")
    tls_server_name: str | None = declare_option(
        None, "The name in the services' certificates.", default_text="the host of the address"
    )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if bool(self.tls_client_cert) != bool(self.tls_client_key):
            raise ValueError("mutual TLS requires both tls_client_cert and tls_client_key")
        if not self.tls_ca and (self.tls_client_cert or self.tls_server_name):
            raise ValueError("TLS requires tls_ca, to verify the services' certificates")
        return self
