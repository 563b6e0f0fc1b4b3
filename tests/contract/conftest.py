"""Discovers the models under test: those shipped, and those in the directory that CSILINK_MODEL_DIR names."""

import os
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import pytest

from csilink.codecs import load_codec
from csilink.codecs.capabilities import Capabilities
from csilink.codecs.registry import list_schemes
from csilink.models.store import list_models, read_card

MODELS = list_models(Path(os.environ["CSILINK_MODEL_DIR"]) if "CSILINK_MODEL_DIR" in os.environ else None)


@cache
def get_codec(model):
    return load_codec(MODELS[model])


def get_scheme(model):
    return resolve_name(list_schemes()[read_card(MODELS[model]).scheme])


def get_capabilities(model):
    return Capabilities.from_settings(get_scheme(model).settings)


def select_one_per_scheme(models):
    """The model with the shortest id stands for its scheme."""
    by_scheme = {get_scheme(model): model for model in sorted(models, key=len, reverse=True)}
    return sorted(by_scheme.values())


CHANNEL_MODELS = [model for model in MODELS if get_capabilities(model).channel_feedback]
PRECODER_MODELS = select_one_per_scheme(
    model for model in MODELS if get_capabilities(model).eigenvector_feedback
)


@pytest.fixture(scope="module", params=CHANNEL_MODELS)
def codec(request):
    return get_codec(request.param)


@pytest.fixture(scope="module", params=PRECODER_MODELS)
def precoder_codec(request):
    return get_codec(request.param)
