"""Telling another system of promotions, rejections, rollbacks and stalls. The URL is a secret."""

import http.client
import logging
import queue
import re
import threading
import urllib.request

import msgspec

from registry.describe import describe_decision
from registry.records import Decision
from registry.status import Status
from warmrank_core.clock import SECOND_US, iso
from warmrank_core.errors import WarmrankError

_EVENTS = {
    "promoted": "promoted",
    "overridden": "promoted",
    "rejected": "rejected",
    "rolled back": "rolled back",
}
_URL = re.compile(r"https?://[^\s/?#@]+([/?][!-~]*)?")
_MAX_WAITING = 1000
# Roles start and restart at their own pace, which is no stall.
_STALL_LASTS_US = 30 * SECOND_US
logger = logging.getLogger(__name__)


class Notice(msgspec.Struct):
    event: str
    version: int | None
    text: str
    time: str


class Webhook:
    """Notices go out in order on a thread of their own, so a slow receiver delays nothing else."""

    def __init__(
        self, url: str, stop: threading.Event, timeout_s: float = 10, pauses_s: tuple[float, ...] = (1, 5, 25)
    ) -> None:
        if not _URL.fullmatch(url):
            raise WarmrankError("monitoring.webhook_url must be an http or https URL, without user:password@")
        self._url, self._stop, self._timeout_s, self._pauses_s = url, stop, timeout_s, pauses_s
        self._stalled_since_us: int | None = None
        self._has_told_of_stall = False
        # Without the default handlers, no redirect is followed and no other scheme is opened.
        self._opener = urllib.request.OpenerDirector()
        for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
            self._opener.add_handler(handler())
        self._waiting: queue.Queue[Notice] = queue.Queue(_MAX_WAITING)
        threading.Thread(target=self._deliver_on, name="webhook", daemon=True).start()

    def decided(self, decision: Decision) -> None:
        if event := _EVENTS.get(decision.kind):
            self._send(Notice(event, decision.version, describe_decision(decision), iso(decision.at_us)))

    def watch(self, status: Status) -> None:
        """Tells of each stall once."""
        if not status.stalled:
            self._stalled_since_us, self._has_told_of_stall = None, False
        elif self._stalled_since_us is None:
            self._stalled_since_us = status.now_us
        elif status.now_us - self._stalled_since_us >= _STALL_LASTS_US and not self._has_told_of_stall:
            self._has_told_of_stall = True
            text = "learning has stalled: " + "; ".join([*status.problems, *status.waiting])
            self._send(Notice("stalled", status.live_version, text, iso(status.now_us)))

    def _send(self, notice: Notice) -> None:
        try:
            self._waiting.put_nowait(notice)
        except queue.Full:
            logger.error('the webhook was not told "%s": too many notices are waiting', notice.event)

    def _deliver_on(self) -> None:
        while not self._stop.is_set():
            notice = self._waiting.get()
            failure = self._post(notice)
            for pause_s in self._pauses_s:
                if failure and not self._stop.wait(pause_s):
                    failure = self._post(notice)
            if failure:
                logger.error('the webhook was not told "%s": %s', notice.event, failure)

    def _post(self, notice: Notice) -> str | None:
        """What went wrong, if anything. An error's message may quote the URL, so only its kind is given."""
        try:
            headers = {"Content-Type": "application/json", "User-Agent": "warmrank"}
            request = urllib.request.Request(self._url, msgspec.json.encode(notice), headers)
            with self._opener.open(request, timeout=self._timeout_s) as response:
                return None if 200 <= response.status < 300 else f"it answered {response.status}"
        except (OSError, ValueError, http.client.HTTPException) as error:
            return type(error.__context__ or error).__name__
