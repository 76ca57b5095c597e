"""A role's log, as text or as JSON lines, and how it reports a part that keeps failing."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from warmrank_core.clock import iso, to_us
from warmrank_core.errors import WarmrankError
from warmrank_core.heartbeat import RoleReport
from warmrank_core.settings import MonitoringSettings

logger = logging.getLogger(__name__)
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _JsonFormatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": iso(to_us(record.created)), "level": record.levelname.lower(), "role": self._role}
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        return msgspec.json.encode(line | {"message": super().format(record)} | extra, enc_hook=str).decode()


def start_logging(role: str, settings: MonitoringSettings) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter(f"%(asctime)s {role:8}%(message)s", "%H:%M:%S")
    handler.setFormatter(_JsonFormatter(role) if settings.log_format == "json" else text)
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
    # Their failures reach this log once, as ours.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    logging.getLogger("botocore").setLevel(logging.WARNING)


def _gist(message: str) -> str:
    """Each retry names a new file, port or time."""
    return re.sub(r"\S*\d\S*", "", message)


@contextmanager
def reporting_failure(report: RoleReport, part: str) -> Iterator[None]:
    """An error is logged when it appears, shown in `status` while it lasts, and does not stop the role."""
    try:
        yield
    except Exception as error:
        expected = isinstance(error, WarmrankError)
        message = str(error) if expected else f"{type(error).__name__}: {error}"
        if part not in report.errors or _gist(report.errors[part]) != _gist(message):
            logger.error("%s failed: %s", part, message, exc_info=not expected)
        report.errors = {**report.errors, part: message}
    else:
        if part in report.errors:
            logger.warning("%s works again", part)
            report.errors = {name: message for name, message in report.errors.items() if name != part}
