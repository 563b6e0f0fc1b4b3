"""The lossy networks for TCLNet's quantiser and entropy coders, by name.

A network is a callable that takes an `Architecture` and returns a torch module. Its `encoder` maps unit-norm
CSI [batch, delay, angle, re/im] to latents [batch, Z], and its `decoder` maps them back.
"""

from csilink.common.plugins import discover_plugins

ENTRY_POINT_GROUP = "csilink.networks"

# Named and not imported, so that the command line can list them without loading torch.
_BUILT_IN = {
    "tclnet": "csilink.codecs.tclnet.networks.tclnet:build_tclnet",
    "csinet": "csilink.codecs.tclnet.networks.csinet:build_csinet",
    "csinet-plus": "csilink.codecs.tclnet.networks.csinet:build_csinet_plus",
    "crnet": "csilink.codecs.tclnet.networks.crnet:build_crnet",
    "clnet": "csilink.codecs.tclnet.networks.clnet:build_clnet",
    "transnet": "csilink.codecs.tclnet.networks.transnet:build_transnet",
    "klt": "csilink.codecs.tclnet.networks.klt:build_klt",
}


def list_networks() -> dict[str, str]:
    """The import path of each built-in or installed network, by name."""
    return discover_plugins(_BUILT_IN, ENTRY_POINT_GROUP)
