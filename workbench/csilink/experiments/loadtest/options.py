"""The options of a load test, with limits that guarantee that it ends."""

from typing import Any, Literal, NamedTuple, Self

from csilink.common.options import declare_option
from csilink.common.validation import ValidatedModel
from csilink.csi.errors import InputError
from csilink.experiments.axes import REQUEST_AXES, collect_axes

_DEFAULT_RATE = 20.0
_MAX_REPORTS_PER_POINT = 1_000_000


class Load(ValidatedModel):
    """One load, which has exactly one of its fields. A test takes a list of values for each."""

    rate: float | None = declare_option(
        None, "Reports per second, as Poisson arrivals that wait for no response.", default_text="20", gt=0
    )
    concurrency: int | None = declare_option(
        None, "Clients that each wait for a response before they send again.", ge=1, le=4096
    )
    ues: int | None = declare_option(
        None, "UEs in one session, which all report once every --period-ms.", ge=1, le=4096
    )

    def __str__(self) -> str:
        if self.ues:
            return f"{self.ues} UEs"
        return f"{self.rate:g} reports/s" if self.rate else f"{self.concurrency} at once"

    def serialise_fields(self) -> dict[str, float | None]:
        """Return the fields under their JSON keys."""
        return {"offered_per_s": self.rate, "concurrency": self.concurrency, "ues": self.ues}


class Schedule(ValidatedModel):
    """The timing of each point."""

    seconds: float = declare_option(5.0, "The duration of each load at each c.", unit="s", ge=0.1, le=3600)
    timeout_s: float = declare_option(
        10.0, "A report times out so long after it was due.", unit="s", gt=0, le=600
    )
    period_ms: float = declare_option(20.0, "The report period of --ues.", unit="ms", ge=0.1, le=60_000)


class Budget(ValidatedModel):
    """A limit on latency."""

    budget_ms: float | None = declare_option(
        None, "Select the c with the smallest payload that meets this latency.", unit="ms", gt=0
    )
    budget_stage: Literal["total", "lossless_decode"] = declare_option("total", "The stage that it limits.")
    budget_percentile: Literal["p50", "p95", "p99"] = declare_option("p99", "The percentile that it limits.")


LOAD_TEST_AXES = collect_axes(Load, Schedule, Budget) | REQUEST_AXES


class LoadTestConfig(NamedTuple):
    """All options of a load test.

    Attributes:
        c_values: Empty for the default values, if the model has a c.
        settings: The other options of the requests.
    """

    c_values: list[float | None]
    loads: list[Load]
    schedule: Schedule
    budget: Budget
    settings: dict[str, Any]

    @classmethod
    def from_lists(cls, lists: dict[str, list[Any]]) -> Self:
        """Build it from the values of `LOAD_TEST_AXES`, or raise `InputError`."""
        loads = [
            Load(**{name: value}) for name in Load.model_fields for value in lists.get(name, ()) if value
        ]
        settings = {}
        for name, (value, *others) in lists.items():
            if name in ("c", *Load.model_fields):
                continue
            if others:
                raise InputError(f"a load test takes one {name}; only c, rate, concurrency and ues are lists")
            if value is not None:
                settings[name] = value
        schedule = Schedule(**{name: settings.pop(name) for name in Schedule.model_fields.keys() & settings})
        budget = Budget(**{name: settings.pop(name) for name in Budget.model_fields.keys() & settings})
        for load in loads:
            rate = load.rate or (load.ues or 0) * 1e3 / schedule.period_ms
            if rate * schedule.seconds > _MAX_REPORTS_PER_POINT:
                raise InputError(
                    f"a point sends at most {_MAX_REPORTS_PER_POINT:,} reports, not {rate:g} per second "
                    f"for {schedule.seconds:g} s; lower the load or --seconds"
                )
        return cls(lists.get("c", []), loads or [Load(rate=_DEFAULT_RATE)], schedule, budget, settings)
