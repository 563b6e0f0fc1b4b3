"""`csilink run`"""

import json
from contextlib import ExitStack
from functools import cache
from math import log10
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from csilink.cli.link_options import add_link_options
from csilink.cli.options import DEFAULT_MODEL, DeviceOption, DomainOption, JsonOption, LlmOption
from csilink.cli.reading import AxesOption, KeyOption
from csilink.cli.terminal import create_progress_bar, print_notice, print_table
from csilink.common.files import open_npy_writer
from csilink.csi.errors import InputError
from csilink.experiments.axes import LINK_AXES

if TYPE_CHECKING:
    from csilink.link.run_config import RunConfig

_ROUNDING_FRACTION = 1e-12

UeOption = Annotated[str | None, Option(help="host:port of a running UE service.")]
ChannelOption = Annotated[str | None, Option(help="host:port of a running channel service.")]
BsOption = Annotated[str | None, Option(help="host:port of a running BS service.")]


@add_link_options(LINK_AXES)
def run_link(
    file: Annotated[Path, Argument(help="Channels or precoders, in any format of docs/data.md.")],
    model: Annotated[str, Option(help="A model id or, in process, a model directory.")] = DEFAULT_MODEL,
    domain: DomainOption = None,
    key: KeyOption = None,
    axes: AxesOption = None,
    *,
    settings: dict[str, Any],
    limit: Annotated[int | None, Option(min=1, help="Use only this many reports.")] = None,
    batch_size: Annotated[int, Option(min=1, help="Reports in a call. They share its time equally.")] = 1,
    out: Annotated[Path | None, Option(help="Save the CSI that the BS uses to this .npy file.")] = None,
    as_json: JsonOption = False,
    device: DeviceOption = "cpu",
    llm: LlmOption = None,
    ue: UeOption = None,
    channel: ChannelOption = None,
    bs: BsOption = None,
) -> None:
    """Feed back a file of CSI: in this process, or through the services at the given addresses."""
    from csilink.datasets.files import check_output_path, open_csi
    from csilink.link import Link

    addresses = collect_addresses(ue, channel, bs)
    if addresses and (device != "cpu" or llm):
        raise InputError("running services choose their own --device and --llm; give them to `csilink serve`")
    with ExitStack() as stack:
        source = stack.enter_context(open_csi(file, domain, key=key, axes=axes))
        report_count = min(limit or source.reports, source.reports)
        if out:
            check_output_path(out, ".npy")
            if out.exists() and out.samefile(file):
                raise InputError(f"--out {out} would overwrite the input; choose another name")
        keep = stack.enter_context(open_npy_writer(out, report_count)) if out else lambda csi: None
        link = stack.enter_context(
            Link.remote(model, **addresses) if addresses else Link.local(model, device=device, llm=llm)
        )
        run = link.resolve_config(source, limit=limit, **settings)
        progress = stack.enter_context(create_progress_bar(transient=True))
        task, print_once = progress.add_task("reports", total=report_count), cache(print_notice)
        notice = "\n".join([source.description, *_describe_derived_settings(run)])

        def update_progress(count: int) -> None:
            print_once(notice)  # It waits for the first report, so that an error is the only line.
            progress.advance(task, count)

        summary = link.run_source(
            source, limit=limit, keep=keep, batch_size=batch_size, on_progress=update_progress, **settings
        ).summary()
    if as_json:
        print(json.dumps(summary))
    else:
        title = f"{file.name} ({source.domain}, {' × '.join(map(str, source.shape))}), {link.model}"
        note = _describe_truncation(summary, run.truncated_fraction)
        print_table(title, ["per report", ""], _format_rows(summary), note)


def collect_addresses(ue: str | None, channel: str | None, bs: str | None) -> dict[str, str]:
    """Return the addresses as keywords of `Link.remote`, or an empty dict if none is given."""
    if ue and channel and bs:
        return {"ue": ue, "channel": channel, "bs": bs}
    if (ue, channel, bs) != (None, None, None):
        raise InputError("give all of --ue, --channel and --bs, or none of them")
    return {}


def _describe_derived_settings(run: RunConfig) -> list[str]:
    lines = []
    if run.band:
        null_count = len(run.band.null_indices)
        lines.append(
            f"{null_count} of its {run.band.subcarrier_count} subcarriers are null, and cost no bits."
        )
    if run.layout_fitted and run.config.layout:
        layout = "x".join(map(str, run.config.layout))
        lines.append(f"It records no layout. Using {layout}, which fits it best; --layout overrides that.")
    return lines


def _format_rows(summary: dict[str, Any]) -> list[list[str]]:
    values = {name: value for name, value in summary.items() if not isinstance(value, list | dict)}
    values |= {f"sgcs of layer {n}": value for n, value in enumerate(summary["sgcs_per_layer"] or [], 1)}
    values |= {f"median {stage} (ms)": value for stage, value in summary["latency_ms"].items()}
    return [
        [name, str(value) if isinstance(value, int) else f"{value:.5g}"]
        for name, value in values.items()
        if value is not None
    ]


def _describe_truncation(summary: dict[str, Any], file_fraction: float) -> str:
    """Explain `truncation_nmse_db`. The model's part is inside `nmse_db`, and the file's part is not."""
    if summary["truncation_nmse_db"] is None:
        return ""
    sentences = []
    error_ratio = None if summary["nmse_db"] is None else 10 ** (summary["nmse_db"] / 10)
    model_fraction = (10 ** (summary["truncation_nmse_db"] / 10) - file_fraction) / (1 - file_fraction)
    if error_ratio and model_fraction > _ROUNDING_FRACTION:
        sentences.append(
            f"Delay truncation caused {min(1, model_fraction / error_ratio):.0%} of the error: the taps that "
            f"this model drops hold {model_fraction:.2%} of the energy."
        )
    if file_fraction:
        sentences.append(f"The file lacks delay taps that held {file_fraction:.2%} of the channel's energy.")
    if file_fraction and error_ratio:
        total_db = 10 * log10(file_fraction + (1 - file_fraction) * error_ratio)
        sentences.append(f"Against the untruncated channel, the NMSE is about {total_db:.1f} dB.")
    return " ".join(sentences)
