"""What a layout receives, and what it returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from csilink.csi.arrays import Domain
from csilink.datasets.containers.variable import Contents, Variable


@dataclass(frozen=True)
class ReadRequest:
    """The array to interpret, with the user's `--domain` and `--axes`."""

    contents: Contents
    name: str
    domain: Domain | None = None
    axes: str | None = None

    @property
    def variable(self) -> Variable:
        """The array called `name`."""
        return self.contents.variables[self.name]


@dataclass(frozen=True)
class ArrayInterpretation:
    """One way to read an array as CSI.

    Attributes:
        variable: The stored array or, if the file holds rays or pilots, the channels computed from them.
        axes: As `--axes` takes them.
        notes: For the description: the layout that was recognised, and any change to the values.
        domain: The domain, if the layout determines it.
        settings: The metadata that the file records.
        zeroed_subcarriers: The indices of subcarriers that are read as zeros.
    """

    variable: Variable
    axes: str
    notes: tuple[str, ...] = ()
    domain: Domain | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    zeroed_subcarriers: tuple[int, ...] = ()


class Layout(NamedTuple):
    """A convention for saving CSI.

    Attributes:
        find_names: Returns the names in a file that follow the convention.
        interpret_array: Interprets one of them, or raises `InputError`.
        is_exclusive: Whether a match shows that the file's other arrays are not the CSI.
    """

    find_names: Callable[[Contents], Iterable[str]]
    interpret_array: Callable[[ReadRequest], ArrayInterpretation]
    is_exclusive: bool = False
