"""The schemes, by the name that a model card gives."""

from pathlib import Path
from pkgutil import resolve_name

from csilink.codecs.base import AnyCodec
from csilink.codecs.runtime import RuntimeOptions
from csilink.common.plugins import discover_plugins
from csilink.csi.errors import InputError
from csilink.models.store import Model, find_model, read_model

# Named and not imported, because each imports heavy libraries.
_BUILT_IN_SCHEMES = {
    "context": "csilink.codecs.context.codec:ContextCodec",
    "tclnet": "csilink.codecs.tclnet.codec:TclnetCodec",
    "semcsinet": "csilink.codecs.semcsinet.codec:SemcsinetCodec",
    "type1": "csilink.codecs.codebooks.type1:Type1Codec",
    "etype2": "csilink.codecs.codebooks.etype2.codec:Etype2Codec",
    "etype2-doppler": "csilink.codecs.codebooks.doppler.codec:Etype2DopplerCodec",
}


def list_schemes() -> dict[str, str]:
    """Return the `module:class` of each built-in or installed scheme, by name."""
    return discover_plugins(_BUILT_IN_SCHEMES, "csilink.schemes")


def load_codec(model: str | Path, runtime: RuntimeOptions | None = None) -> AnyCodec:
    """Load a model and return its codec.

    Args:
        model: A shipped id, or the path of a model directory.
        runtime: The device of the lossy networks, and the text model of the LLM coder.

    Raises:
        InputError: The model is unknown or damaged, or its scheme is not installed.
    """
    return create_codec(read_model(find_model(model)), runtime)


def create_codec(model: Model, runtime: RuntimeOptions | None = None) -> AnyCodec:
    """`load_codec` for a `model` that has been read already."""
    schemes = list_schemes()
    if model.card.scheme not in schemes:
        raise InputError(
            f"{model.id} is a '{model.card.scheme}' model, and this csilink knows {', '.join(schemes)}; "
            "install the package that adds its scheme"
        )
    scheme = resolve_name(schemes[model.card.scheme])
    try:
        codec: AnyCodec = scheme(model)
    except (KeyError, RuntimeError, InputError) as error:
        raise InputError(
            f"the weights of {model.id} do not fit its card: {str(error).splitlines()[0]}"
        ) from error
    codec.configure_runtime(runtime or RuntimeOptions())
    return codec
