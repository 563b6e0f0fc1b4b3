from tests.codecs.semcsinet.conftest import channel_files

__all__ = ["channel_files"]
