"""Connecting to a Service Bus namespace, with its errors in plain words."""

import logging
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import unquote

from azure.core.exceptions import AzureError, ClientAuthenticationError, ResourceNotFoundError
from azure.servicebus import ServiceBusClient, ServiceBusReceiver, ServiceBusSender, exceptions

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.servicebus.names import Path
from dlq.wire.options import Option

T = TypeVar("T")
EXAMPLE_URL = "servicebus://POLICY:KEY@shop.servicebus.windows.net"
MANAGEMENT_URL = Option(
    "management_url", "Management URL", "Only for an emulator, such as http://localhost:5300.", locates=True
)
TENANT = Option(
    "tenant_id", "Tenant id", "For a service principal, whose client id and secret are then the URL's login."
)
CALL_SECONDS = 2 * CONNECT_SECONDS
# A key has / + and = in it, and people paste it as it is.
_URL = re.compile(r"(?:([^:@;\s]+):([^;?#@\s]+)@)?([a-z0-9.-]+)(:\d{1,5})?/?(\?tls=off)?", re.IGNORECASE)
_AZURE = (".servicebus.windows.net", ".servicebus.usgovcloudapi.net", ".servicebus.chinacloudapi.cn")
_DENIED = (
    exceptions.ServiceBusAuthenticationError,
    exceptions.ServiceBusAuthorizationError,
    ClientAuthenticationError,
)

# It logs every request and change of state at the level that our own events have.
logging.getLogger("azure").setLevel(logging.WARNING)


class NotAllowed(BrokerError):
    """The login is wrong or lacks a right. Service Bus does not always say which."""


class Client:
    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        if not (match := _URL.fullmatch(url.partition("://")[2])):
            raise BrokerError(
                f"The URL must look like {EXAMPLE_URL}. In a connection string, POLICY is SharedAccessKeyName "
                "and KEY is SharedAccessKey."
            )
        self.user, self._secret = (unquote(part or "") for part in match.group(1, 2))
        self.host, self.tls = match[3].lower().removesuffix("."), not match[5]
        self.port = int((match[4] or ":5672")[1:])
        self.at_azure = self.host.endswith(_AZURE)
        self.tenant = options.get(TENANT.name, "").strip()
        self.management_url = network.web_url(MANAGEMENT_URL, options).rstrip("/")
        self.uses_key = bool(self.user) and not self.tenant
        if self.tls and match[4] not in (None, ":5671"):
            raise BrokerError("Service Bus listens on port 5671. For an emulator, add ?tls=off to the URL.")
        if self.at_azure and (self.management_url or not self.tls):
            raise BrokerError("A management URL and ?tls=off are only for an emulator.")
        if self.tenant and not (self.user and re.fullmatch(r"[A-Za-z0-9.-]+", self.tenant)):
            raise BrokerError("Give the tenant's id, and CLIENT_ID:SECRET@ in the URL.", TENANT.name)
        if not (self.uses_key or self.at_azure):
            # An Entra token opens every namespace that its owner may use, so no other host may get one.
            raise BrokerError(f"Without a policy and its key, the host must end in {_AZURE[0]}.")

    @property
    def place(self) -> str:
        return self.host if self.tls else network.spelling(self.host, self.port)

    def make(self, kind: Any, **settings: Any) -> Any:
        """Make one of the SDK's clients. None retries: a send could arrive twice, and our callers retry the rest."""
        if not self.uses_key:
            return kind(self.host, self._entra, retry_total=0, **settings)
        login = f"Endpoint=sb://{self.place};SharedAccessKeyName={self.user};SharedAccessKey={self._secret}"
        emulator = "" if self.tls else ";UseDevelopmentEmulator=true"
        return kind.from_connection_string(login + emulator, retry_total=0, **settings)

    @cached_property
    def _entra(self) -> Any:
        from azure.identity import ClientSecretCredential, DefaultAzureCredential

        if self.tenant:
            return ClientSecretCredential(self.tenant, self.user, self._secret)
        return DefaultAzureCredential()

    def receiver(self, path: Path, prefetch: int = 1) -> ServiceBusReceiver:
        """Attach to a queue, which takes nothing yet. Without prefetching, the SDK reads on a second thread."""
        with self.explaining(str(path)):
            link: ServiceBusReceiver = self._amqp().get_queue_receiver(
                str(path), prefetch_count=prefetch, keep_alive=0, socket_timeout=0.05
            )
            return within(CALL_SECONDS, link.__enter__)

    def sender(self, path: Path) -> ServiceBusSender:
        with self.explaining(path.name):
            # The socket's time-out also limits the writing of each frame.
            link: ServiceBusSender = self._amqp().get_queue_sender(path.name, socket_timeout=2, keep_alive=0)
            return within(CALL_SECONDS, link.__enter__)

    def _amqp(self) -> Any:
        return self.make(ServiceBusClient, try_timeout=CALL_SECONDS)

    @contextmanager
    def explaining(self, name: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.MessagingEntityNotFoundError, ResourceNotFoundError):
            raise BrokerError(
                f"There is no queue, topic or subscription named {name} in {self.host}.", "queue"
            ) from None
        except _DENIED as error:
            problem = (
                f"Service Bus refused the login for {name}. Check the key, rights and name: {words_of(error)}"
            )
            raise NotAllowed(problem) from None
        except (exceptions.OperationTimeoutError, TimeoutError):
            raise network.unreachable(TimeoutError(), self.place) from None
        except (AzureError, OSError, ValueError) as error:
            raise BrokerError(f"Service Bus at {self.place} failed: {words_of(error)}") from None


def words_of(error: Exception) -> str:
    """Return an error's text without the ids that would make each message's reason differ."""
    return re.split(r"TrackingId|Reference:|\n", str(error))[0].strip()[:300]


def within(seconds: float, work: Callable[[], T]) -> T:
    """Raise TimeoutError if `work` takes longer. The SDK waits for TLS and SASL without any limit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:  # noqa: BLE001
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)


def close(link: ServiceBusReceiver | ServiceBusSender) -> None:
    # On a broken connection, the SDK lets errors of its private AMQP library through.
    with suppress(Exception):
        link.close()
