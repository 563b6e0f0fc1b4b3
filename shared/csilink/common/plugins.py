"""What other installed packages add to csilink."""

from importlib.metadata import entry_points


def discover_plugins(built_in: dict[str, str], group: str) -> dict[str, str]:
    """Return `built_in` and the entry points of `group`, as `module:object` by name. `built_in` wins."""
    added = {point.name: point.value for point in entry_points(group=group) if point.name not in built_in}
    return built_in | added
