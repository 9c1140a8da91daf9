"""The settings of a Pub/Sub connection, and calls through Google's client with its retries turned off."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import google.auth
import grpc
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError
from google.oauth2 import service_account
from google.pubsub_v1 import PublisherClient, SubscriberClient, Subscription
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.topology import MOST_QUEUES
from dlq.wire.options import Option

EXAMPLE = "pubsub://my-project"
KEY = Option(
    "service_account_key",
    "Service account key",
    "The text of its JSON file. Default: this server's own Google credentials.",
    multiline=True,
    secret=True,
    prominent=True,
)
ENDPOINT = Option(
    "endpoint_url",
    "Endpoint",
    "A regional endpoint with https://, or an emulator with http://.",
    locates=True,
)
METRICS = Option(
    "monitoring_url", "Cloud Monitoring endpoint", "For a private endpoint. Pub/Sub's counts come from there."
)
# Left to itself, the client repeats a publish that had no answer, for up to ten minutes.
ONCE: dict[str, Any] = {"retry": None, "timeout": CONNECT_SECONDS}
_CHANNEL = [
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_metadata_size", 4 * 2**20),
    ("grpc.keepalive_time_ms", 30_000),
    # Otherwise a new channel inherits the wait of an earlier one that could not connect.
    ("grpc.use_local_subchannel_pool", 1),
]
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_PROJECT = r"[a-z0-9][a-z0-9.:-]*"
_NAME = re.compile(rf"(?:projects/({_PROJECT})/subscriptions/)?([A-Za-z][\w.~+%-]{{2,254}})", re.ASCII)


class NotAllowed(BrokerError):
    """The login lacks a permission."""


class Settings:
    """Making one does no I/O."""

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        self.project = url.partition("://")[2].removeprefix("projects/").removesuffix("/").lower()
        if not re.fullmatch(_PROJECT, self.project):
            raise BrokerError(f"The URL should look like {EXAMPLE}, with the id of the Google Cloud project.")
        endpoint = urlsplit(network.web_url(ENDPOINT, options) or "https://pubsub.googleapis.com")
        self.emulated = endpoint.scheme == "http"
        self.address = f"{endpoint.netloc}{'' if endpoint.port else ':80' if self.emulated else ':443'}"
        host, _, port = self.address.rpartition(":")
        self.server = "google" if host.endswith(".googleapis.com") else network.spelling(host, int(port))
        self.metrics_url = network.web_url(METRICS, options).removesuffix("/") or (
            "" if self.emulated else "https://monitoring.googleapis.com"
        )
        if self.metrics_url.startswith("http:") and not self.emulated:
            raise BrokerError("Credentials are sent there, so it must start with https://.", METRICS.name)
        self.key = _read_key(text) if (text := options.get(KEY.name, "").strip()) else None

    @cached_property
    def credentials(self) -> Any:
        try:
            return self.key or google.auth.default(_SCOPES)[0]
        except GoogleAuthError:
            problem = "This server has no Google credentials of its own. Give a service account's key."
            raise BrokerError(problem, KEY.name) from None

    def path(self, name: str) -> str:
        """Return the full name of a subscription."""
        if not (match := _NAME.fullmatch(name)):
            raise BrokerError(f"{name!r} is not the name of a subscription.", "queue")
        return f"projects/{match[1] or self.project}/subscriptions/{match[2]}"

    def short(self, path: str) -> str:
        return path.removeprefix(f"projects/{self.project}/").removeprefix("subscriptions/")


def _read_key(text: str) -> Any:
    """Take only a service account's key: other kinds of credentials can name files to read and programs to run."""
    try:
        key = service_account.Credentials.from_service_account_info(
            json.loads(text.removeprefix("\ufeff")), scopes=_SCOPES
        )
    except (ValueError, TypeError, AttributeError, GoogleAuthError):
        raise BrokerError("This is not the whole JSON file of a service account's key.", KEY.name) from None
    # It then signs its own tokens, and the address for tokens in the file is never called.
    return key.with_always_use_jwt_access(True)


class Client:
    """One channel. It connects at its first call, and closing it ends the calls that are under way."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        if settings.emulated:
            self._channel = grpc.insecure_channel(settings.address, _CHANNEL)
        else:
            self._channel = PublisherGrpcTransport.create_channel(
                settings.address, settings.credentials, scopes=_SCOPES, options=_CHANNEL
            )
        self.publisher = PublisherClient(transport=PublisherGrpcTransport(channel=self._channel))
        self.subscriber = SubscriberClient(transport=SubscriberGrpcTransport(channel=self._channel))

    def close(self) -> None:
        self._channel.close()

    @contextmanager
    def asking(self, path: str) -> Iterator[None]:
        """Turn the failure of a call about this resource into plain words."""
        try:
            yield
        except exceptions.GoogleAPICallError as error:
            raise self.explain(error, path) from error

    def explain(self, error: exceptions.GoogleAPICallError, path: str) -> BrokerError:
        name = self.settings.short(path)
        match error:
            case exceptions.NotFound():
                hint = " Give the name of a subscription, not of its topic." * ("/subscriptions/" in path)
                return BrokerError(f"Pub/Sub has no {path}.{hint}", "queue")
            case exceptions.PermissionDenied():
                return NotAllowed(f"Pub/Sub refused access to {name}: {error.message}", "queue")
            case exceptions.Unauthenticated():
                return BrokerError("Google refused the credentials. The key may have been revoked.", KEY.name)
            case exceptions.InvalidArgument() | exceptions.FailedPrecondition():
                return BrokerError(f"Pub/Sub refused a request for {name}: {error.message}", "queue")
            case exceptions.DeadlineExceeded():
                return network.unreachable(TimeoutError(), self.settings.address)
        return BrokerError(f"The call to Pub/Sub at {self.settings.address} failed: {error.message}")

    def subscription(self, path: str) -> Subscription:
        """Return a subscription that still has its topic."""
        with self.asking(path):
            found = self.subscriber.get_subscription(subscription=path, **ONCE)
        if found.detached or found.topic == "_deleted-topic_":
            raise BrokerError(
                f"The subscription {self.settings.short(path)} was detached, or its topic was deleted.",
                "queue",
            )
        return found

    def subscriptions(self) -> list[Subscription]:
        project = f"projects/{self.settings.project}"
        with self.asking(project):
            pages = self.subscriber.list_subscriptions({"project": project, "page_size": 1000}, **ONCE)
            return list(islice(pages, MOST_QUEUES + 1))


def delivers_itself(subscription: Subscription) -> bool:
    """Say whether Pub/Sub pushes or exports this subscription's messages, so that they cannot be pulled."""
    return bool(
        subscription.push_config.push_endpoint
        or subscription.bigquery_config.table
        or subscription.cloud_storage_config.bucket
    )
