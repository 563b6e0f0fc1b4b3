"""`csilink train tclnet`, and the same command for each other lossy network."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from typer import Argument, Context, Option

from csilink.cli.options import DomainOption, drop_unset_options, parse_ratio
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
from csilink.csi.errors import InputError


def train_tclnet(
    context: Context,
    files: Annotated[list[Path], Argument(help="CSI to train on.")],
    out: OutOption,
    domain: DomainOption = None,
    key: KeyOption = None,
    axes: AxesOption = None,
    held_out: HeldOutOption = None,
    validation: ValidationOption = None,
    start: FromOption = None,
    preset: Annotated[
        Literal["quick", "paper"], Option(help="'paper' is TCLNet's §IV-A2, and takes days on a CPU.")
    ] = "quick",
    cr: Annotated[str | None, Option(help="Latents over 2·Na·Nt.", show_default="1/16")] = None,
    taps: Annotated[int | None, Option(help="Na, the delay taps to keep.", show_default="at most 32")] = None,
    refined_taps: Annotated[
        int | None,
        Option(help="Run convolutions and attention on only the strongest taps.", show_default="all"),
    ] = None,
    alignment: Annotated[
        Literal["delay-angle", "angle", "none"] | None,
        Option(
            help="How the UE may shift a channel.", show_default="the best after a short training with each"
        ),
    ] = None,
    window: Annotated[
        int | None, Option(help="Side of TCLNet's attention windows.", show_default="4")
    ] = None,
    quantiser_bits: Annotated[
        int | None, Option(help="Bits of the finest quantiser.", show_default="7")
    ] = None,
    lm_blocks: Annotated[int | None, Option(help="Transformer blocks of the LM.", show_default="4")] = None,
    lm_width: Annotated[int | None, Option(help="Width of the LM: 32 per head.", show_default="256")] = None,
    lossy_steps: Annotated[
        int | None, Option(min=0, help="Steps of the lossy network.", show_default="7000")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(min=0, max=1, help="Peak for the lossy network.", show_default="0.008")
    ] = None,
    batch_size: Annotated[
        int | None, Option(min=2, max=4096, help="Reports per step; the LM takes half.", show_default="32")
    ] = None,
    rate_weight: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="λ in the loss ln(error ratio) + λ · bits per latent. 0 trains without a quantiser.",
            show_default="0.03",
        ),
    ] = None,
    lm_steps: Annotated[int | None, Option(min=1, help="Steps of the LM.", show_default="5000")] = None,
    minutes: MinutesOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
) -> None:
    """Train this lossy network, then the FM and LM. Repeat the command to resume it."""
    from csilink.cli.terminal import print_notice
    from csilink.codecs.config import ReportConfig
    from csilink.codecs.tclnet.architecture import Alignment, Architecture, LmShape
    from csilink.training.tclnet.pipeline import train_tclnet
    from csilink.training.tclnet.presets import build_preset

    ratio, network = parse_ratio(cr or "1/16"), context.info_name
    data = load_data(context, files).split_rx_antennas()
    row_count, antenna_count = ReportConfig(shape=data.train.shape[1:]).matrix_shape
    with open_training_job(context, "tclnet") as job:
        # Unset options default to the sizes of the model to fine-tune.
        initial = Architecture(**job.start.card.architecture) if job.start else None
        if initial and (initial.network, initial.antennas) != (network, antenna_count):
            raise InputError(
                f"--from is a {initial.network} for {initial.antennas} antennas, "
                f"not a {network} for {antenna_count}"
            )
        sizes: dict[str, Any] = dict(initial or Architecture()) | (
            {} if initial else {"taps": min(row_count, 32)}
        )
        sizes |= drop_unset_options(
            taps=taps, window=window, quantiser_bits=quantiser_bits, alignment=alignment
        )
        if taps or refined_taps:
            sizes |= {"refined_taps": refined_taps, "first_refined_tap": 0}
        if cr or not initial:
            sizes["latents"] = max(1, round(2 * sizes["taps"] * antenna_count * ratio))
        lm = dict(sizes["lm"]) | drop_unset_options(
            blocks=lm_blocks, width=lm_width, hidden=lm_width and 4 * lm_width
        )
        architecture = Architecture(
            **sizes
            | {"network": network, "framing": "split-lm", "antennas": antenna_count, "lm": LmShape(**lm)}
        )
        alignments: list[Alignment] = [architecture.alignment]
        if not (alignment or initial):
            alignments = ["none"] if preset == "paper" else list(get_args(Alignment.__value__))
        defaults = build_preset(preset, len(data.train), batch_size)
        training_preset = replace(
            defaults,
            lossy=replace(
                defaults.lossy,
                steps=job.resolve_steps(lossy_steps, defaults.lossy.steps),
                **drop_unset_options(learning_rate=learning_rate),
            ),
            lm=replace(defaults.lm, steps=job.resolve_steps(lm_steps, defaults.lm.steps)),
            **drop_unset_options(rate_weight=rate_weight),
        )
        measured = train_tclnet(job, data, architecture, alignments, training_preset).measured
    print_notice(
        f"Wrote {out}: NMSE {measured['nmse_db']} dB in {measured['payload_bits']['static'][0]} bits "
        f"at c = 0, on {measured['reports']} held-out reports."
    )
