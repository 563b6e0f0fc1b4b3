from pathlib import Path

from csilink.cli.reference import render_pages

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "docs" / "reference"


def test_the_reference_pages_are_current():
    for name, expected in render_pages().items():
        actual = (REFERENCE_DIRECTORY / name).read_text("utf-8")
        assert actual == expected, "run: python -m csilink.cli.reference docs/reference"
