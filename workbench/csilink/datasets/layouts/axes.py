"""The syntax of `--axes`, and the rearrangement of an array with such axes into reports."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from csilink.csi.arrays import ComplexArray, Domain
from csilink.csi.errors import InputError
from csilink.csi.shapes import MAX_ANTENNAS, MAX_ROWS, MAX_RX_ANTENNAS
from csilink.csi.structure.ordering import compute_fft_shift, sample_reports
from csilink.datasets.containers.variable import Variable, combine_parts

# The roles in the order in which reports hold them, each with its names.
_ROLE_NAMES = {
    "part": ("re/im", "reim", "ri", "iq"),
    "report": ("report", "sample", "user", "batch", "frame"),
    "slot": ("slot", "time"),
    "stack": ("rx", "layer"),
    "frequency": ("subcarrier", "delay", "subband"),
    "polarisation": ("polarisation", "polarization"),
    "row": ("row",),
    "space": ("antenna", "angle", "port", "tx", "column"),
}
_ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names}
_MODIFIERS = "fft", "fftshift", "varying", "all"
_TERM = re.compile(rf"(re/im|[a-z]+?)s?((?:/(?:{'|'.join(_MODIFIERS)}))*)(?:=([1-9][0-9]{{0,11}}))?")


@dataclass(frozen=True)
class Axis:
    """One named axis. Several can be flattened into the array's axis `stored_axis`, slowest first."""

    name: str
    size: int
    stored_axis: int
    modifiers: tuple[str, ...] = ()

    @property
    def role(self) -> str:
        """The role that the name and its synonyms stand for."""
        return _ROLES[self.name]


@dataclass(frozen=True)
class Axes:
    """The named axes of `variable`, in stored order."""

    variable: Variable
    axes: tuple[Axis, ...]

    @classmethod
    def parse_text(cls, text: str, variable: Variable) -> Self:
        """Parse `--axes`. Commas separate the array's axes, and + the axes that were flattened into one."""
        groups = split_axes(text)
        if len(groups) != len(variable.shape):
            raise InputError(f"--axes names {len(groups)} axes, but it holds {variable}")
        parsed = (_parse_group(group, index, variable.shape) for index, group in enumerate(groups))
        axes = cls(variable, tuple(axis for group in parsed for axis in group))
        counts = {role: sum(axis.role == role for axis in axes.axes) for role in _ROLE_NAMES}
        if counts["part"] != (is_real := variable.dtype.kind != "c"):
            raise InputError(f"it holds {variable}, so --axes {'needs one' if is_real else 'takes no'} re/im")
        if not (counts["frequency"] and counts["space"]) or max((counts | {"report": 0}).values()) > 1:
            raise InputError(
                "--axes needs one of subcarrier, delay or subband, and one of antenna, angle, port or "
                "column; only report may be repeated"
            )
        if axes.get_size("polarisation") > 2:
            raise InputError(f"--axes gives {axes.get_size('polarisation')} polarisations; at most 2 exist")
        return axes

    def __contains__(self, name: str) -> bool:
        return any(name == axis.name or name in axis.modifiers for axis in self.axes)

    def get_size(self, *roles: str) -> int:
        """Return the product of the sizes of the axes with these roles."""
        return math.prod(axis.size for axis in self.axes if axis.role in roles)

    @property
    def report_count(self) -> int:
        """The number of reports, of all users and slots."""
        return self.get_size("report", "slot")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one report. It has no axis for a single receive antenna or layer."""
        plane = self.get_size("frequency"), self.get_size("polarisation", "row", "space")
        return plane if self.get_size("stack") == 1 else (self.get_size("stack"), *plane)

    @property
    def domain(self) -> Domain | None:
        """The domain that the names imply, if any. Reports keep the domain of their frequency axis."""
        if "delay" in self:
            return "angle-delay"
        if "angle" in self:
            return "frequency"
        return "precoder" if "subband" in self or "layer" in self else None

    @property
    def settings(self) -> dict[str, Any]:
        """The metadata that the names imply."""
        settings: dict[str, Any] = {"slots": self.get_size("slot")} if self.get_size("slot") > 1 else {}
        if "column" in self:
            settings["layout"] = [self.get_size(role) for role in ("space", "row", "polarisation")]
        return settings

    def check_limits(self) -> None:
        """Raise `InputError` unless a `ReportConfig` can describe the reports."""
        if (
            self.get_size("stack") > MAX_RX_ANTENNAS
            or self.shape[-2] > MAX_ROWS
            or self.shape[-1] > MAX_ANTENNAS
        ):
            raise InputError(
                f"with these axes a report has the shape {list(self.shape)}, but the limits are "
                f"{MAX_RX_ANTENNAS} rx, {MAX_ROWS} subcarriers and {MAX_ANTENNAS} antennas; check --axes"
            )

    def read_reports(self, start: int, stop: int) -> NDArray[Any]:
        """Return complex reports [report, *shape], with subcarriers and ports in csilink's order."""
        reports = self._read_range(start, stop)
        for modifier in "fft", "fftshift":
            if modifier in self:
                reports = np.roll(reports, -compute_fft_shift(modifier, self.shape[-2]), -2)
        if ("delay" in self) != ("angle" in self):
            reports = (np.fft.fft if "delay" in self else np.fft.ifft)(reports, norm="ortho")
        return reports

    def read_sample(self) -> ComplexArray:
        """Return a few reports that are not zero, as [report, rx, row, port]."""
        return sample_reports(
            (self.report_count, *self.shape),
            lambda index: self.read_reports(index[0].start, index[0].stop)[:, *index[1:]],
            is_seekable=self.variable.is_seekable,
        )

    def _read_range(self, start: int, stop: int) -> NDArray[Any]:
        """Slice the array along the axes that count reports, from the slowest on."""
        order = sorted(range(len(self.axes)), key=lambda at: list(_ROLE_NAMES).index(self.axes[at].role))
        sizes, index = [axis.size for axis in self.axes], list(self.variable.full_index)
        stride, offset = self.report_count, 0
        for position in order:
            axis = self.axes[position]
            if axis.role not in ("report", "slot") or axis.size == 1:
                continue
            if position and self.axes[position - 1].stored_axis == axis.stored_axis:
                break  # It is not the slowest axis of its flattened group.
            stride //= axis.size
            first, end = (start - offset) // stride, -((offset - stop) // stride)
            if end - first == 2 and stride > stop - start:
                boundary = offset + (first + 1) * stride
                return np.concatenate([self._read_range(start, boundary), self._read_range(boundary, stop)])
            step = self.variable.shape[axis.stored_axis] // axis.size
            index[axis.stored_axis], sizes[position] = slice(first * step, end * step), end - first
            offset += first * stride
            if end - first > 1:
                break
        arranged = np.reshape(self.variable.read(tuple(index)), sizes).transpose(order)
        values = arranged if self.variable.dtype.kind == "c" else combine_parts(*arranged)
        return values.reshape(-1, *self.shape)[start - offset : stop - offset]


def split_axes(text: str) -> list[str]:
    """Return the text of each of the array's axes."""
    return re.sub(r"[\s\[\]]", "", text.lower()).split(",")


def _parse_group(group: str, stored_axis: int, shape: tuple[int, ...]) -> list[Axis]:
    terms: list[tuple[str, int | None, tuple[str, ...]]] = []
    for term in group.split("+"):
        match = _TERM.fullmatch(term)
        if not match or match[1] not in _ROLES or (match[2] and match[1] != "subcarrier"):
            raise InputError(
                f"--axes has no name '{term}'; the names are {', '.join(_ROLES)}, "
                f"and subcarrier takes the suffixes /{', /'.join(_MODIFIERS)}"
            )
        size = 2 if _ROLES[match[1]] == "part" else int(match[3]) if match[3] else None
        terms.append((match[1], size, tuple(match[2].split("/")[1:])))
    if sum(size is None for _, size, _ in terms) > 1:
        raise InputError(f"in --axes, give all sizes but one of {group}, as in re/im+angle=32+delay")
    remaining_size = shape[stored_axis] // math.prod(size or 1 for _, size, _ in terms)
    axes = [Axis(name, size or remaining_size, stored_axis, modifiers) for name, size, modifiers in terms]
    if math.prod(axis.size for axis in axes) != shape[stored_axis]:
        raise InputError(f"{group} in --axes does not fit an axis of {shape[stored_axis]} in {list(shape)}")
    return axes
