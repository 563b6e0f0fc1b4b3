import pytest

from tests.codecs.context.support import MAP_MODEL, get_codec


@pytest.fixture
def map_codec():
    return get_codec(MAP_MODEL)


@pytest.fixture(params=["context", MAP_MODEL], ids=["shipped", "released"])
def codec(request):
    return get_codec(request.param)
