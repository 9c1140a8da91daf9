"""Subscriptions' counts. Pub/Sub tells none itself: Cloud Monitoring has them, sampled once a minute."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import requests
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession

from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.pubsub.client import METRICS, NotAllowed, Settings
from triage.core import wording

UNACKNOWLEDGED, OLDEST_AGE = "num_undelivered_messages", "oldest_unacked_message_age"
# Google says that a sample may take two minutes to show.
_LOOK_BACK = timedelta(minutes=6)


class Sample(NamedTuple):
    value: int
    at: datetime


def latest(settings: Settings, metric: str, path: str) -> Sample | None:
    """Return a subscription's newest sample. One that is new, or has long been idle, has none."""
    _, project, _, name = path.split("/")
    return samples(settings, metric, project, f' AND resource.labels.subscription_id = "{name}"').get(name)


def samples(settings: Settings, metric: str, project: str, condition: str = "") -> dict[str, Sample]:
    """Return the newest sample of each subscription of a project, by its short name."""
    if not settings.metrics_url:
        raise BrokerError("An emulator keeps no counts, so its subscriptions can only be collected.", "mode")
    now = datetime.now(UTC)
    query = {
        # A project's metrics scope may take in other projects.
        "filter": f'metric.type = "pubsub.googleapis.com/subscription/{metric}" AND project = "{project}"{condition}',
        "interval.startTime": (now - _LOOK_BACK).isoformat(),
        "interval.endTime": now.isoformat(),
    }
    found: dict[str, Sample] = {}
    try:
        with requests.Session() if settings.emulated else AuthorizedSession(settings.credentials) as session:
            while True:
                page = _get(session, f"{settings.metrics_url}/v3/projects/{project}/timeSeries", query)
                for series in page.get("timeSeries", ()):
                    point = series["points"][0]  # the newest comes first
                    at = datetime.fromisoformat(point["interval"]["endTime"])
                    name = series["resource"]["labels"]["subscription_id"]
                    found.setdefault(name, Sample(int(point["value"]["int64Value"]), at))
                if not page.get("nextPageToken"):
                    return found
                query["pageToken"] = page["nextPageToken"]
    except (requests.RequestException, GoogleAuthError, LookupError, ValueError) as error:
        raise BrokerError(
            f"Pub/Sub's counts could not be read from Cloud Monitoring ({wording.of_exception(error)}). "
            "Check the network, the credentials and any Cloud Monitoring endpoint.",
            METRICS.name,
        ) from error


def _get(session: requests.Session, url: str, query: dict[str, str]) -> Any:
    answer = session.get(url, params=query, timeout=CONNECT_SECONDS, allow_redirects=False)
    if answer.status_code == 403:
        problem = "Pub/Sub's counts come from Cloud Monitoring, which needs the role roles/monitoring.viewer."
        raise NotAllowed(problem, "mode")
    answer.raise_for_status()
    return answer.json()
