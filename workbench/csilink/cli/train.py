"""`csilink train`"""

import typer

from csilink.cli.train_context import train_context
from csilink.cli.train_semcsinet import train_semcsinet
from csilink.cli.train_tclnet import train_tclnet
from csilink.codecs.tclnet.networks.registry import list_networks

train = typer.Typer(help="Train a model on your CSI.")
train.command("context")(train_context)
train.command("semcsinet")(train_semcsinet)
for network in list_networks():
    train.command(network, short_help=f"Train the lossy network {network}, then the FM and LM.")(train_tclnet)
