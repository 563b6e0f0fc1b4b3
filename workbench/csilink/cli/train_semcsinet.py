"""`csilink train semcsinet`"""

from pathlib import Path
from typing import Annotated, Literal, get_args

from typer import Argument, Context, Option

from csilink.cli.options import (
    ArrayOption,
    DomainOption,
    LinkBudgetOption,
    drop_unset_options,
    parse_array,
    parse_ratio,
)
from csilink.cli.reading import AxesOption, KeyOption
from csilink.cli.training import (
    BatchSizeOption,
    DeviceOption,
    FromOption,
    HeldOutOption,
    MinutesOption,
    OutOption,
    SeedOption,
    ValidationOption,
    load_data,
    open_training_job,
    parse_names,
)
from csilink.csi.errors import InputError
from csilink.training.semcsinet.presets import DEFAULT_PRESET, PRESETS, PresetName

TokensOption = Annotated[int | None, Option(help="Tokens of each Transformer.", show_default="4")]
WidthOption = Annotated[
    int | None, Option(help="The width of each Transformer: 32 a head.", show_default="64")
]
BlocksOption = Annotated[int | None, Option(help="Blocks of each Transformer.", show_default="2")]
_FADING_MIX = "awgn,awgn,rayleigh,tdl-c"


def train_semcsinet(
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
        PresetName | None, Option(help="The design; paper is the published one.", show_default=DEFAULT_PRESET)
    ] = None,
    array: ArrayOption = None,
    cr: Annotated[str | None, Option(help="Channel uses over Nc·Nt.", show_default="1/16")] = None,
    cqi: Annotated[
        Literal["none", "wideband", "subband"] | None,
        Option(help="The CQI that both ends know.", show_default="subband"),
    ] = None,
    link_budget_db: LinkBudgetOption = None,
    modulation: Annotated[
        Literal["qam4", "qam16", "qam64", "analog"] | None,
        Option(help="The symbols' constellation.", show_default="qam64"),
    ] = None,
    snr_db: Annotated[str, Option(help="The uplink SNR to train at, or a range LOW:HIGH.")] = "-10:10",
    uplink: Annotated[
        str | None,
        Option(
            help="The uplinks to train over, separated by commas. Each entry is sampled equally often.",
            show_default=f"{_FADING_MIX} for two-path, otherwise awgn",
        ),
    ] = None,
    tokens: TokensOption = None,
    width: WidthOption = None,
    blocks: BlocksOption = None,
    steps: Annotated[int | None, Option(min=1, help="Batches to train on.", show_default="30000")] = None,
    batch_size: BatchSizeOption = 128,
    minutes: MinutesOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
) -> None:
    """Train SemCSINet through a noisy uplink. Repeat the command to resume it."""
    from csilink.cli.terminal import print_notice, print_table
    from csilink.phy.config import ChannelModel
    from csilink.training.semcsinet.data import convert_to_responses, inherit_architecture, make_architecture
    from csilink.training.semcsinet.fit import FitConfig
    from csilink.training.semcsinet.pipeline import DEFAULT_STEP_COUNT, train_model

    ratio, snr_range_db, array_shape = parse_ratio(cr or "1/16"), _parse_snr_range(snr_db), parse_array(array)
    uplinks = parse_names(
        "--uplink", _FADING_MIX if uplink is None else uplink, get_args(ChannelModel.__value__)
    )
    sizes = drop_unset_options(cqi=cqi, tokens=tokens, width=width, blocks=blocks)
    if start and (sizes or cr or array or preset):
        raise InputError(
            "--from fixes --preset, --array, --cr, --cqi, --tokens, --width and --blocks; omit them"
        )
    overrides = sizes | drop_unset_options(modulation=modulation)
    with open_training_job(context, "semcsinet") as job:
        data = convert_to_responses(load_data(context, files))
        if job.start:
            architecture = inherit_architecture(data, job.start, link_budget_db, **overrides)
        else:
            overrides |= PRESETS[preset or DEFAULT_PRESET]
            architecture = make_architecture(data, ratio, array_shape, link_budget_db, **overrides)
        config = FitConfig(
            snr_range_db,
            uplinks if uplink or architecture.limiter else ("awgn",),
            job.resolve_steps(steps, DEFAULT_STEP_COUNT),
            batch_size,
            augment=architecture.aligned and architecture.klt,
        )
        measured = train_model(job, data, architecture, config).measured
    curves = {
        "SemCSINet": measured,
        **{f"SemCSINet, {name}": curve for name, curve in measured["fading"].items()},
        "linear": measured.get("linear"),
        "linear, energy pooled over reports": measured.get("linear_pooled_energy"),
    }
    print_table(
        f"NMSE in dB on {measured['reports']} held-out reports",
        ["uplink SNR", *(f"{snr:g} dB" for snr in measured["snr_db"])],
        [[name, *(f"{nmse:.2f}" for nmse in curve["nmse_db"])] for name, curve in curves.items() if curve],
    )
    print_notice(f"Wrote {out}.")


def _parse_snr_range(text: str) -> tuple[float, float]:
    from csilink.phy.awgn import MAX_SNR_DB, MIN_SNR_DB

    try:
        bounds = [float(bound) for bound in text.split(":", 1)]
    except ValueError:
        bounds = []
    if not bounds or not MIN_SNR_DB <= bounds[0] <= bounds[-1] <= MAX_SNR_DB:
        raise InputError(
            f"--snr-db must be one SNR or LOW:HIGH between {MIN_SNR_DB:g} and {MAX_SNR_DB:g}, got '{text}'"
        )
    return bounds[0], bounds[-1]
