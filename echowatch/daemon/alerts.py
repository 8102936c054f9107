"""Sending the queued alerts to webhooks, each at least once."""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.events import alerts
from echowatch.catalog.events.alerts import LONGEST_WAIT_S, Alert, Rule
from echowatch.core.stations import site_code
from echowatch.core.times import iso
from echowatch.errors import CatalogError
from echowatch.ingest.sources.session import GuardedSession
from echowatch.settings.config import Webhook
from echowatch.streams.registry import STREAMS, find_stream

log = logging.getLogger(__name__)

IDLE_S, TIMEOUT_S = 0.5, 10


def rules_of(name: str, webhook: Webhook) -> Iterator[Rule]:
    """Yield the rule for each stream that the webhook is to hear about."""
    sites = list(map(site_code, webhook.sites))
    for stream in map(find_stream, webhook.streams or STREAMS):
        news_s = 3600 * webhook.max_age_hours if webhook.max_age_hours else stream.news_s
        yield Rule(name, stream.name, sites, webhook.kinds, webhook.min_score, 60 * webhook.min_minutes, news_s)


def deliver(name: str, webhook: Webhook, catalog: CatalogWriter, stop: threading.Event) -> None:
    """Send a webhook its alerts until `stop` is set. After a crash, the last one may be sent again."""
    last_error = None
    while not stop.is_set():
        with suppress(CatalogError):  # the writer remembers the fault for /healthz
            with catalog.read() as db:
                alert = alerts.next_alert(db, name)
            if alert:
                error = _post(webhook, alert)
                with catalog.transaction() as db:
                    alerts.record_attempt(db, alert, error, min(2 ** min(alert.attempts, 20), LONGEST_WAIT_S))
                if error != last_error:
                    log.log(
                        logging.WARNING if error else logging.INFO, "webhook %s: %s", name, error or "working again"
                    )
                if not (last_error := error):
                    continue
        stop.wait(IDLE_S)


def _post(webhook: Webhook, alert: Alert) -> str | None:
    """Return what went wrong, if anything. The URL is left out, since it is often the secret."""
    event = alert.event
    text = f"{event['kind']} event {event['id']} at {event['site']} {alert.change}: {event['start']} to {event['end']}"
    body = {"id": alert.id, "change": alert.change, "made": iso(alert.made), "text": text, "event": event}
    headers = {"Authorization": f"Bearer {webhook.token.get_secret_value()}"} if webhook.token else {}
    url = str(webhook.url.get_secret_value())
    try:
        with (
            GuardedSession() as session,
            session.post(
                url, json=body, headers=headers, timeout=TIMEOUT_S, allow_redirects=False, stream=True
            ) as reply,
        ):
            return None if 200 <= reply.status_code < 300 else f"HTTP {reply.status_code}"
    except (OSError, ValueError) as error:
        return type(error).__name__
