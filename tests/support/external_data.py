"""Files from elsewhere, which docs/results.md lists, in the directory that CSILINK_DATA names."""

import os
from pathlib import Path

import pytest


def get_external_data_path(name):
    path = Path(os.environ.get("CSILINK_DATA", ""), name)
    if not path.is_file():
        pytest.skip(f"set CSILINK_DATA to a directory with {name}")
    return path
