"""Numba compiles a kernel again for each set of argument types, which would stall a request."""

import subprocess
import sys

SCRIPT = """
import gc
from numba.core.dispatcher import Dispatcher
from csilink.datasets.bundled import read_sample
from csilink.link import Link
from csilink.phy import uplink

def list_signatures():
    kernels = [kernel for kernel in gc.get_objects() if isinstance(kernel, Dispatcher)]
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

links = {model: Link.local(model) for model in ("context", "tclnet-uma-cr16")}
uplink.warm_up_uplink()
initial, csi = list_signatures(), read_sample("san-francisco").csi[:3]
for shape in (52, 32), (8, 2), (9, 1), (1, 8):
    for settings in {"max_bits": 100}, {"quality": 100, "domain": "angle-delay"}:
        links["context"].run(csi[:, : shape[0], : shape[1]], snr_db=-10, **settings)
for settings in {"c": 0}, {"c": 0.99, "selection": "per-report", "quantiser_bits": 3}, {"c": 1}:
    links["tclnet-uma-cr16"].run(csi, snr_db=12, channel_uses=150, batch_size=2, **settings)
print(len(initial), *sorted({name for name, _ in list_signatures() - initial}))
"""


def test_no_kernel_is_compiled_after_the_warm_up():
    initial, *recompiled = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split()
    assert int(initial) > 10 and recompiled == []
