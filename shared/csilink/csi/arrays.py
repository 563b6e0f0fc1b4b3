"""Array types, and the validation of incoming CSI."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from csilink.csi.errors import InputError

__all__ = ["ComplexArray"]

type ComplexArray = NDArray[np.complexfloating[Any, Any]]
type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]

type Domain = Literal["frequency", "angle-delay", "precoder"]


def validate_csi_batch(batch: ArrayLike, shape: tuple[int, ...] | None = None) -> ComplexArray:
    """Return `batch` as finite complex64 [report, (rx or layer,) subcarrier or delay, antenna or angle].

    Args:
        batch: Complex, at any scale that complex64 can hold.
        shape: The expected shape of one report, if it is known.

    Raises:
        InputError: The dtype, the shape or a value is invalid.
    """
    array = np.asarray(batch)
    if not np.iscomplexobj(array):
        raise InputError(f"CSI must be complex, not {array.dtype}; combine its parts as re + 1j * im")
    if array.ndim not in (3, 4, len(shape) + 1 if shape else 4) or 0 in array.shape[1:]:
        raise InputError(
            "a batch of CSI has the axes [report, subcarrier, antenna] or [report, rx, subcarrier, antenna], "
            f"not {array.shape}"
        )
    if shape is not None and array.shape[1:] != shape:
        raise InputError(f"the CSI has shape {array.shape[1:]}, but the ReportConfig says {shape}")
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(array, dtype=np.complex64)
    finite = np.isfinite(single).all(axis=get_report_axes(single))
    if not finite.all():
        raise InputError(
            f"report {np.argmin(finite)} holds NaN, infinity or a value beyond complex64; drop or rescale it"
        )
    if (
        array.dtype != np.complex64
        and (underflowed := find_nonzero_reports(array) > find_nonzero_reports(single)).any()
    ):
        raise InputError(f"report {np.argmax(underflowed)} is too small for complex64; rescale it")
    return single


def get_report_axes(batch: NDArray[Any]) -> tuple[int, ...]:
    """Return all axes of `batch` but the first."""
    return tuple(range(1, batch.ndim))


def find_nonzero_reports(batch: NDArray[Any]) -> BoolArray:
    """Return bool [report]: whether each report of `batch` has a nonzero entry."""
    return np.asarray(batch.any(axis=get_report_axes(batch)))
