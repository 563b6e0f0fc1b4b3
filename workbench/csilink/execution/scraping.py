"""Reading a service's /metrics."""

from collections.abc import Iterable
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample


def scrape_metrics(url: str) -> list[Sample]:
    """Return every sample on the Prometheus page at `url`. Proxy variables are ignored."""
    with build_opener(ProxyHandler({})).open(url, timeout=30) as page:
        families = text_string_to_metric_families(page.read().decode())
        return [sample for family in families for sample in family.samples]


def sum_samples(samples: Iterable[Sample], name: str, **labels: str) -> float:
    """Return the sum over the series of `name` that have these `labels`."""
    return sum(
        sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
    )
