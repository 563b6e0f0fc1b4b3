"""Throughput in bit/s/Hz after MCS selection and block errors, with Sionna's PHY abstraction.

One codeword spans all of a user's layers and subcarriers. Sionna is imported at the first call, because that
takes seconds.
"""

from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from csilink.csi.arrays import FloatArray, IntArray
from csilink.csi.cqi import EFFICIENCIES

_MCS_TABLE = 1  # TS 38.214 Table 5.1.3.1-1, up to 64QAM like the CQI's table.
_PDSCH = 1
_CODE_BLOCK_BITS = 2000  # The largest that Sionna's BLER tables were simulated with.
_MIN_SINR = 1e-12  # Sionna takes an SINR of 0 for an unused resource.


class _LinkModel(NamedTuple):
    phy_abstraction: Any
    eesm: Any
    mcs_indices: list[int]
    efficiencies: FloatArray


@cache
def _load_link_model() -> _LinkModel:
    import torch
    from sionna.phy.nr.utils import decode_mcs_index
    from sionna.sys import EESM, PHYAbstraction

    table_path = files("sionna.sys") / "bler_tables" / f"PDSCH_table{_MCS_TABLE}.json"
    phy_abstraction = PHYAbstraction(load_bler_tables_from=str(table_path), precision="double", device="cpu")
    mcs_indices = sorted(phy_abstraction.bler_table["category"][_PDSCH]["index"][_MCS_TABLE]["MCS"])
    bits, code_rates = decode_mcs_index(torch.tensor(mcs_indices), _MCS_TABLE, is_pusch=False, device="cpu")
    efficiencies = (bits * code_rates.double()).numpy()
    return _LinkModel(phy_abstraction, EESM(precision="double", device="cpu"), mcs_indices, efficiencies)


def get_mcs_efficiencies() -> FloatArray:
    """Return the bits per symbol and layer [mcs] of the MCSs for which Sionna has BLER tables."""
    return _load_link_model().efficiencies


def compute_blers(sinr: FloatArray, ranks: IntArray) -> FloatArray:
    """Return the block error rate [report, mcs] of each MCS, at its exponential effective SINR.

    Args:
        sinr: Linear, [report, layer, subcarrier].
        ranks: [report], the number of leading layers that carry the codeword.
    """
    import torch

    model = _load_link_model()
    is_used = np.arange(sinr.shape[1]) < ranks[:, None]
    # Sionna's axes are [OFDM symbol, subcarrier, user, layer].
    grid = torch.from_numpy(sinr.clip(min=_MIN_SINR) * is_used[..., None]).permute(2, 0, 1)[None]
    blers = [
        model.phy_abstraction.get_bler(
            mcs, _MCS_TABLE, _PDSCH, _CODE_BLOCK_BITS, model.eesm(grid, mcs, _MCS_TABLE)
        )
        for mcs in model.mcs_indices
    ]
    return torch.stack(blers, 1).numpy()


def select_mcs(cqi: IntArray) -> IntArray:
    """Return the index into `get_mcs_efficiencies()` for each `cqi` [report, band].

    A CQI stands for the centre of its quantisation interval. The MCS is the highest whose efficiency does not
    exceed the mean of those centres over the bands, or else the lowest.
    """
    edges = np.r_[0, EFFICIENCIES, EFFICIENCIES[-1]]
    supported = ((edges[:-1] + edges[1:]) / 2)[cqi].mean(1)
    is_supported = get_mcs_efficiencies() <= supported[:, None] + 1e-6
    return np.argmax(is_supported * get_mcs_efficiencies(), axis=1)


def compute_throughput(sinr: FloatArray, ranks: IntArray, cqi: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the expected throughput and the block error rate, both [report], at the MCS of the CQI.

    Args:
        sinr: The true linear SINR [report, layer, subcarrier].
        ranks: [report]. A rank of 0 has a throughput of 0, and NaN for its block error rate.
        cqi: [report, band], from 0 to 15.
    """
    mcs = select_mcs(cqi)
    blers = compute_blers(sinr, ranks)[np.arange(len(mcs)), mcs]
    return ranks * get_mcs_efficiencies()[mcs] * (1 - blers), np.where(ranks > 0, blers, np.nan)


def compute_max_throughput(sinr: FloatArray, ranks: IntArray) -> FloatArray:
    """Return `compute_throughput` at each report's best MCS."""
    return np.asarray(ranks * (get_mcs_efficiencies() * (1 - compute_blers(sinr, ranks))).max(1))
