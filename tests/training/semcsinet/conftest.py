from tests.codecs.semcsinet.conftest import draw, files

__all__ = ["draw", "files"]
