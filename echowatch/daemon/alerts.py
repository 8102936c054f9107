"""Sending the queued alerts to webhooks, each at least once."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from html import escape
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.events import alerts
from echowatch.catalog.events.alerts import LONGEST_WAIT_S, Alert, Rule
from echowatch.catalog.inputs.sites import aliases
from echowatch.catalog.queries import overview
from echowatch.catalog.queries.event_list import Record
from echowatch.core.stations import site_code
from echowatch.core.times import DAY_S, iso
from echowatch.daemon.sentences import event_sentence
from echowatch.daemon.supervisor import DaemonContext
from echowatch.errors import CatalogError
from echowatch.ingest.sources.http import seconds_asked_for
from echowatch.ingest.sources.session import GuardedSession
from echowatch.settings.config import Webhook
from echowatch.streams.registry import STREAMS, find_stream

log = logging.getLogger(__name__)

IDLE_S, TIMEOUT_S = 0.5, 10
DISCORD_CHARACTERS = 2000
# The statuses which say that this very body will never be accepted.
BAD_BODY = (400, 413, 415, 422)


def rules_of(name: str, webhook: Webhook) -> Iterator[Rule]:
    """Yield the rule for each stream that the webhook is to hear about."""
    sites = list(map(site_code, webhook.sites))
    for stream in map(find_stream, webhook.streams or STREAMS):
        news_s = 3600 * webhook.max_age_hours if webhook.max_age_hours else stream.news_s
        yield Rule(name, stream.name, sites, webhook.kinds, webhook.min_score, 60 * webhook.min_minutes, news_s)


def wants_site(db: Connection, webhook: Webhook, stream: str, site: str) -> bool:
    """Return whether a webhook's filters allow a site, under its present code or an earlier one."""
    renamed = aliases(db)
    codes = {renamed.get(code, code) for code in map(site_code, webhook.sites)}
    return stream in (webhook.streams or STREAMS) and (not codes or site in codes)


class _Answer(NamedTuple):
    error: str | None
    """It leaves out the URL, which is often the secret."""
    status: int = 0
    rest_s: float = 0


class AlertSender:
    """Sends one webhook its alerts. After a crash, the last one may be sent again."""

    def __init__(self, name: str, webhook: Webhook, daemon: DaemonContext, pages_url: str) -> None:
        self._name, self._webhook, self._daemon, self._pages_url = name, webhook, daemon, pages_url.rstrip("/")
        self._last_error: str | None = None
        daemon.metrics.add_webhook(name)

    def run(self) -> None:
        """Send alerts as they become due, until the daemon stops."""
        wait_s = 0.0
        while not self._daemon.stop.wait(wait_s):
            wait_s = IDLE_S
            with suppress(CatalogError):  # the writer remembers the fault for /healthz
                wait_s = self._send_next()

    def _send_next(self) -> float:
        with self._daemon.catalog.read() as db:
            if not (alert := alerts.next_alert(db, self._name)):
                return IDLE_S
            body = self._body(alert, overview.site_names(db))
        answer = self._post(body)
        is_refused = _is_refused_for_good(answer.status, alert)
        with self._daemon.catalog.transaction() as db:
            retry_in_s = None if is_refused else answer.rest_s or min(2 ** min(alert.attempts, 20), LONGEST_WAIT_S)
            alerts.record_attempt(db, alert, answer.error, retry_in_s)
        if is_refused:
            self._daemon.metrics.alerts_refused.labels(self._name).inc()
            log.warning("webhook %s: %s, so alert %d is not sent again", self._name, answer.error, alert.id)
        elif answer.error != self._last_error:
            level = logging.WARNING if answer.error else logging.INFO
            log.log(level, "webhook %s: %s", self._name, answer.error or "working again")
        self._last_error = answer.error
        return answer.rest_s or (IDLE_S if answer.error else 0)

    def _body(self, alert: Alert, site_names: Mapping[str, str]) -> Record:
        subject = dict(alert.subject)
        if alert.event_id is None:
            key, text, page = alert.change, subject.pop("text"), subject.pop("page")
        else:
            key, text, page = "event", event_sentence(subject, alert.change, site_names), f"/events/{subject['id']}"
        link = self._pages_url + page
        return {
            **{"id": alert.id, "change": alert.change, "made": iso(alert.made), "link": link, key: subject},
            # Slack and Mattermost show `text`, in which these signs are markup. Discord shows `content`.
            "text": f"{escape(text, quote=False)} {link}",
            "content": f"{text} {link}"[:DISCORD_CHARACTERS],
            "allowed_mentions": {"parse": []},
        }

    def _post(self, body: Record) -> _Answer:
        token, url = self._webhook.token, str(self._webhook.url.get_secret_value())
        headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
        try:
            with (
                GuardedSession() as session,
                session.post(
                    url, json=body, headers=headers, timeout=TIMEOUT_S, allow_redirects=False, stream=True
                ) as reply,
            ):
                status = reply.status_code
                rest_s = seconds_asked_for(reply.headers.get("Retry-After", "")) if status == 429 else 0
                return _Answer(None if 200 <= status < 300 else f"HTTP {status}", status, min(rest_s, LONGEST_WAIT_S))
        except (OSError, ValueError) as error:
            return _Answer(type(error).__name__)


def _is_refused_for_good(status: int, alert: Alert) -> bool:
    """Other refusals may be due to a wrong address or token, so the operator gets a day to mend those."""
    is_refusal = 400 <= status < 500 and status not in (408, 429)
    return status in BAD_BODY or (is_refusal and time.time() - alert.made > DAY_S)
