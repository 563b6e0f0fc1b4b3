"""A service's log: one JSON object per line, on stderr."""

import json
import logging
from datetime import UTC, datetime

from csilink.v1.report_pb2 import Report

_logger = logging.getLogger("csilink")


class _JsonFormatter(logging.Formatter):
    def __init__(self, service_name: str) -> None:
        super().__init__()
        self._service_name = service_name

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "service": self._service_name}
        trace = {"trace": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(line | {"event": record.getMessage()} | getattr(record, "fields", {}) | trace)


def configure_logging(service_name: str, level: str) -> None:
    """Format all logs and warnings of this process as JSON, and log csilink's events from `level` upwards."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(service_name))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    _logger.setLevel(level.upper())


def log_event(level: int, event: str, **fields: object) -> None:
    """Log `event`, with `fields` as further JSON keys."""
    _logger.log(level, event, extra={"fields": fields})


def is_level_enabled(level: int) -> bool:
    """Return whether events of `level` are logged."""
    return _logger.isEnabledFor(level)


def format_report_id(report: Report) -> str:
    """Return an id that is the same at all three services. The digest separates equal indices."""
    return f"{report.index}-{report.sent_digest[:4].hex()}".rstrip("-")
