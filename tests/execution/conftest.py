from tests.datasets.conftest import scheduler

__all__ = ["scheduler"]
