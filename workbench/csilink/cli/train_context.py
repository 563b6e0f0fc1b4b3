"""`csilink train context`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from csilink.cli.options import DomainOption
from csilink.cli.reading import AxesOption, KeyOption
from csilink.cli.training import (
    DeviceOption,
    FromOption,
    HeldOutOption,
    MinutesOption,
    OutOption,
    SeedOption,
    ValidationOption,
    load_data,
    open_training_job,
)


def train_context(
    context: Context,
    files: Annotated[list[Path], Argument(help="CSI of any shapes; some of each is held out for the card.")],
    out: OutOption,
    feedback: Annotated[
        Literal["channel", "eigenvector"] | None,
        Option(help="The tables to fit; --from keeps the others.", show_default="as the files hold"),
    ] = None,
    domain: DomainOption = None,
    key: KeyOption = None,
    axes: AxesOption = None,
    held_out: HeldOutOption = None,
    validation: ValidationOption = None,
    start: FromOption = None,
    formats: Annotated[
        Literal["both", "paths"], Option(help="With paths, the map format's tables of --from are kept.")
    ] = "both",
    steps: Annotated[
        int | None, Option(min=1, help="Batches for each of the two formats.", show_default="24000")
    ] = None,
    minutes: MinutesOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
) -> None:
    """Fit the context codec to your channels, in a few minutes. Repeat the command to resume it."""
    from csilink.cli.terminal import print_notice
    from csilink.codecs.config import ReportConfig
    from csilink.codecs.context.codec import check_limits
    from csilink.common.threads import limit_torch_threads
    from csilink.csi.errors import InputError
    from csilink.training.context.pipeline import train_context

    sets = [load_data(context, [file]) for file in files]
    feedback = feedback or ("eigenvector" if any(data.domain == "precoder" for data in sets) else "channel")
    for data in sets:
        if feedback == "channel" and data.domain == "precoder":
            raise InputError(f"--feedback channel needs channels; {data.sources[0]['file']} holds precoders")
        check_limits(ReportConfig(shape=data.train.shape[1:], domain=data.domain, feedback=feedback))
    with open_training_job(context, "context") as job, limit_torch_threads():
        train_context(job, sets, feedback, steps, keeps_maps=formats == "paths")
    print_notice(f"Wrote {out}; its model.json has metrics on the held-out reports.")
