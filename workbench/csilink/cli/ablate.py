"""`csilink ablate`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from csilink.cli.options import (
    ArrayOption,
    DomainOption,
    JsonOption,
    LinkBudgetOption,
    drop_unset_options,
    parse_array,
    parse_ratio,
)
from csilink.cli.reading import AxesOption, KeyOption
from csilink.cli.train_semcsinet import BlocksOption, TokensOption, WidthOption
from csilink.cli.training import BatchSizeOption, DeviceOption, MinutesOption, check_minutes, parse_names
from csilink.training.semcsinet.presets import PRESETS

_DEFAULT_HELD_OUT_FRACTION = 0.3
_DEFAULT_STEP_COUNT = 2000


def run_ablation(
    files: Annotated[list[Path], Argument(help="CSI to train on.")],
    held_out: Annotated[
        Path | None, Option(help="CSI from other sites to measure on, instead of a part of the files.")
    ] = None,
    validation: Annotated[
        float | None,
        Option(
            help="The fraction of reports to hold out. Each seed draws its own.",
            show_default=str(_DEFAULT_HELD_OUT_FRACTION),
        ),
    ] = None,
    domain: DomainOption = None,
    key: KeyOption = None,
    axes: AxesOption = None,
    array: ArrayOption = None,
    link_budget_db: LinkBudgetOption = None,
    preset: Annotated[
        str, Option(help=f"Designs, separated by commas: {', '.join(PRESETS)}.")
    ] = "aligned-klt",
    cr: Annotated[
        str | None, Option(help="Compare only the three CQI modes, with JCM at this ratio.")
    ] = None,
    tokens: TokensOption = None,
    width: WidthOption = None,
    blocks: BlocksOption = None,
    steps: Annotated[
        int | None, Option(min=1, help="Batches for each network.", show_default=str(_DEFAULT_STEP_COUNT))
    ] = None,
    batch_size: BatchSizeOption = 128,
    minutes: MinutesOption = None,
    seeds: Annotated[int, Option(min=2, max=32, help="Trainings of each variant.")] = 3,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Repeat SemCSINet's ablation: no, wideband and subband CQI, JCM against analog, three ratios."""
    from csilink.cli.terminal import create_progress_bar, print_notice, print_table
    from csilink.experiments.cqi.ablation import SNRS_DB, compare_cqi_modes, list_groups
    from csilink.training.data import load_training_data
    from csilink.training.loop import Trainer
    from csilink.training.process_group import init_process_group
    from csilink.training.semcsinet.data import convert_to_responses, make_architecture

    check_minutes(minutes)
    presets = list(dict.fromkeys(parse_names("--preset", preset, PRESETS)))
    groups = list_groups(presets, None if cr is None else parse_ratio(cr))
    array_shape = parse_array(array)
    if validation is None and not held_out:
        validation = _DEFAULT_HELD_OUT_FRACTION
    splits = [
        convert_to_responses(
            load_training_data(
                files, domain, seed, key=key, axes=axes, held_out=held_out, validation=validation
            )
        )
        for seed in range(1 if held_out else seeds)
    ] * (seeds if held_out else 1)
    for notice in splits[0].notices:
        print_notice(notice)
    sizes = drop_unset_options(tokens=tokens, width=width, blocks=blocks)
    base = make_architecture(splits[0], groups[0].ratio, array_shape, link_budget_db, **sizes)
    with init_process_group(device) as process_group, create_progress_bar() as progress:
        trainer = Trainer(None, 0, progress, minutes, process_group)
        step_count = _DEFAULT_STEP_COUNT if steps is None and minutes is None else steps
        rows = compare_cqi_modes(trainer, splits, groups, base, step_count, batch_size)
    if not process_group.is_rank_zero:
        return
    steps = int(trainer.curves["ensembles"][-1][0])
    if as_json:
        settings = {
            "steps": steps,
            "batch_size": batch_size,
            "seeds": seeds,
            "link_budget_db": base.link_budget_db,
        }
        print(json.dumps(settings | {"rows": [asdict(row) for row in rows]}))
        return
    for name in presets:
        for snr_db in SNRS_DB:
            print_table(
                f"Preset {name}, uplink SNR {snr_db:g} dB",
                ["CR, symbols, CQI", "side bits", "NMSE (dB)", "SGCS", "CQI gain (dB)"],
                [
                    [
                        f"{row.cr} {row.modulation} {row.cqi}",
                        str(row.side_bits),
                        f"{row.nmse_db:.2f}",
                        f"{row.sgcs:.3f}",
                        "" if row.cqi == "none" else f"{row.cqi_gain_db:.2f}",
                    ]
                    for row in rows
                    if (row.preset, row.snr_db) == (name, snr_db)
                ],
                f"Mean ± standard error over {seeds} seeds, each of {steps} steps.",
            )
