"""The models that a service offers. Requests name one by id, never by path."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from csilink.codecs.base import AnyCodec
from csilink.codecs.config import ReportConfig
from csilink.csi.errors import UnknownModelError
from csilink.rpc.parsing import parse_config
from csilink.rpc.serialisation import serialise_config
from csilink.v1 import models_pb2, report_pb2


class ResolvedModel(NamedTuple):
    """A model with one config.

    Attributes:
        config: With every default made explicit.
        envelope: The metadata of reports under this model and config. It is shared, so copy it to change it.
    """

    codec: AnyCodec
    config: ReportConfig
    envelope: report_pb2.Envelope


class ModelRepository:
    """Holds `codecs` by id, after warming each one up."""

    def __init__(self, codecs: Iterable[AnyCodec]) -> None:
        self._codecs = {codec.id: codec for codec in codecs}
        for codec in self._codecs.values():
            codec.warm_up()
        self._resolve_cached = lru_cache(maxsize=256)(self._resolve_model)

    def resolve_config(self, model: str, config: report_pb2.ReportConfig) -> ResolvedModel:
        """Return the codec with the id `model` and the resolved `config`, or raise `InputError`."""
        if model not in self._codecs:
            raise make_unknown_model_error(model, self._codecs)
        return self._resolve_cached(model, parse_config(config, ReportConfig))

    def list_models(self) -> models_pb2.ListModelsResponse:
        """Return the response of `ModelService.ListModels`."""
        return models_pb2.ListModelsResponse(
            models=[
                models_pb2.ModelInfo(
                    id=model_id,
                    scheme=codec.card.scheme,
                    description=codec.card.description,
                    fingerprint=codec.fingerprint,
                    settings=sorted(codec.settings),
                    native_config=serialise_config(codec.native_config, report_pb2.ReportConfig),
                    architecture_json=json.dumps(codec.card.architecture),
                )
                for model_id, codec in self._codecs.items()
            ]
        )

    def _resolve_model(self, model: str, config: ReportConfig) -> ResolvedModel:
        codec = self._codecs[model]
        config = codec.resolve(config)
        message = serialise_config(config, report_pb2.ReportConfig)
        return ResolvedModel(
            codec, config, report_pb2.Envelope(model=model, fingerprint=codec.fingerprint, config=message)
        )


def make_unknown_model_error(model: str, model_ids: Iterable[str]) -> UnknownModelError:
    """Return the error for a `model` that is not among `model_ids`."""
    return UnknownModelError(f"no model {model[:80]!r} is served; the service offers {', '.join(model_ids)}")
