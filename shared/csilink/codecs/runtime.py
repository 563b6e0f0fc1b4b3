"""What the operator, and never a request, decides about how codecs run."""

from csilink.common.validation import ValidatedModel


class RuntimeOptions(ValidatedModel):
    """The options of `load_codec`, `Link.local` and the services."""

    device: str = "cpu"
    """Where the lossy networks run, as torch names it. Entropy coding stays on the CPU."""
    llm: str | None = None
    """The causal model behind `coder="llm"`: a hub name or a directory."""
