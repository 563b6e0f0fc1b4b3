"""`csilink models`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from csilink.cli.options import JsonOption


def print_models(
    model_dir: Annotated[
        Path | None,
        Option(envvar="CSILINK_MODEL_DIR", help="A directory of further models, one in each subdirectory."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the models; with --json, their whole cards."""
    from csilink.cli.terminal import print_table
    from csilink.models.store import list_models, read_card

    cards = {id_: read_card(directory) for id_, directory in list_models(model_dir).items()}
    if as_json:
        print(json.dumps({id_: card.model_dump() for id_, card in cards.items()}))
    else:
        rows = ([id_, card.scheme, card.description] for id_, card in cards.items())
        print_table("Models", ["id", "scheme", "description"], rows, numeric=False)
