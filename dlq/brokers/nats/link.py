"""A connection to NATS through nats-py, for callers that are not asynchronous."""

import asyncio
import hashlib
import re
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import msgspec
from nats import errors
from nats.aio.client import Client, RawCredentials
from nats.aio.msg import Msg

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.wire.options import Option

T = TypeVar("T")
EXAMPLE = "nats://user:password@nats.example.com:4222"
CREDENTIALS = Option(
    "credentials", "Credentials", "The text of a .creds file, or an NKey seed.", multiline=True, secret=True
)
_JWT, _SEED = re.compile(r"^eyJ[\w.-]+$", re.M), re.compile(r"^SU[A-Z2-7]{56}$", re.M)
_DENIED = re.compile(r'permissions violation for (publish|subscription) to "([^"]+)"', re.I)


class NotAllowed(BrokerError):
    """The login may not publish or subscribe to a subject."""


class Repeatable(NamedTuple):
    """Headers in the form that nats-py reads. In a dictionary, a name could not repeat."""

    pairs: list[tuple[str, str]]

    def items(self) -> list[tuple[str, str]]:
        return self.pairs


class Request(NamedTuple):
    subject: str
    payload: bytes = b""
    headers: Any = None


class Settings:
    """Making one does no I/O."""

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        scheme, _, rest = url.partition("://")
        login, at, hosts = rest.rpartition("@")
        parts = [
            network.parse(f"{scheme}://{login}{at}{host.strip().removeprefix(f'{scheme}://')}", EXAMPLE)
            for host in hosts.split(",")
        ]
        if any(each.path.strip("/") or each.query for each in parts):
            raise BrokerError(f"The URL should look like {EXAMPLE}. The stream has a field of its own.")
        self.addresses = [(each.hostname or "", each.port or 4222) for each in parts]
        self.place = ",".join(
            f"{f'[{host}]' if ':' in host else host}:{port}" for host, port in self.addresses
        )
        self.user, password = unquote(parts[0].username or ""), parts[0].password
        self.login: dict[str, Any] = _keys(options.get(CREDENTIALS.name, ""))
        if password is not None:
            self.login |= {"user": self.user, "password": unquote(password)}
        elif self.user:
            self.login["token"], self.user = self.user, ""
        # Each account has streams of its own, and only the login tells which account this is.
        self.account = self.user or hashlib.sha256(repr(self.login).encode()).hexdigest()[:8]
        if scheme.lower() == "tls" or any(options.get(option.name) for option in network.TLS_OPTIONS):
            self.login["tls"] = network.tls_context(options)


def _keys(text: str) -> dict[str, Any]:
    """Rewrite credentials as nats-py expects them. It reads for ever in search of a heading that is missing."""
    if not (text := "\n".join(text.split())):
        return {}
    if not (seed := _SEED.search(text)):
        raise BrokerError("Paste the whole of a .creds file, or a user's NKey seed.", CREDENTIALS.name)
    if not (jwt := _JWT.search(text)):
        return {"nkeys_seed_str": seed[0]}
    return {
        "user_credentials": RawCredentials(
            f"BEGIN NATS USER JWT\n{jwt[0]}\nBEGIN USER NKEY SEED\n{seed[0]}\n"
        )
    }


class Link:
    """Connects when it is used and has no connection. Nothing is ever sent again by itself.

    The client runs on a thread of its own, so that the server's pings are answered between calls.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._loop: asyncio.AbstractEventLoop | None = None
        self._client: Client | None = None
        self._failure: BaseException | None = None
        self._wake = asyncio.Event()
        self.denied: set[str] = set()  # the subjects that the last exchange was refused, in lower case

    def open(self) -> int:
        """Connect, and return the size of the largest message that the server takes."""
        return self._run(self._connected()).max_payload

    def close(self) -> None:
        if self._loop:
            with suppress(BrokerError):
                self._run(self._disconnect())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._loop, self._client, self._wake = None, None, asyncio.Event()

    def exchange(self, requests: Sequence[Request], take: Callable[[int, Msg], bool], seconds: float) -> None:
        """Publish requests, and give `take` each answer with its request's place, until it says that all are in.

        It also ends, without an error, when the time is up, the connection is lost or a subject is denied.
        """
        self._run(self._exchange(requests, take, seconds), seconds)

    def ask_all(self, requests: Sequence[Request]) -> list[bytes]:
        answers: dict[int, Msg] = {}

        def take(place: int, answer: Msg) -> bool:
            answers[place] = answer
            return len(answers) == len(requests)

        if requests:
            self.exchange(requests, take, CONNECT_SECONDS)
        if len(answers) < len(requests):
            raise self.no_answer(requests)
        if any(status_of(answer) == "503" for answer in answers.values()):
            raise BrokerError(
                f"JetStream does not answer at {self.settings.place}. Is it enabled for this account?"
            )
        return [answers[place].data for place in range(len(requests))]

    def tell(self, requests: Sequence[Request]) -> None:
        """Publish without asking for answers, and wait until the server has read it all."""
        self._run(self._tell(requests))

    def no_answer(self, requests: Sequence[Request]) -> BrokerError:
        """Say why the last exchange ended early."""
        if subject := next((each.subject for each in requests if each.subject.lower() in self.denied), ""):
            return NotAllowed(f"NATS does not let this user publish to {subject}.", "queue")
        if self.denied:
            return NotAllowed("NATS does not let this user subscribe to _INBOX.>, where its answers arrive.")
        if self._client and self._client.is_closed:
            return BrokerError(f"The connection to {self.settings.place} was lost.")
        return network.unreachable(TimeoutError(), self.settings.place)

    def _run(self, work: Coroutine[Any, Any, T], seconds: float = CONNECT_SECONDS) -> T:
        if not self._loop:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(self._loop,), name="nats", daemon=True).start()
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(seconds + CONNECT_SECONDS)
        except (errors.Error, OSError, ValueError) as error:
            future.cancel()
            raise self._explain(self._failure or error) from error

    def _explain(self, error: BaseException) -> BrokerError:
        if "authorization" in str(error).lower() or "authentication" in str(error).lower():
            return BrokerError(
                f"{self.settings.place} refused the login. Check the user and password, the token or the "
                "credentials file."
            )
        return network.unreachable(error, self.settings.place)

    async def _connected(self) -> Client:
        if not (self._client and self._client.is_connected):
            await self._disconnect()
            self._client, self._failure = Client(), None
            await self._client.connect(
                [f"nats://{place}" for place in self.settings.place.split(",")],
                name="dlq-triage",
                # On reconnecting, the client would send what it had buffered, after we had given it up.
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=2,
                ping_interval=15,
                error_cb=self._on_error,
                closed_cb=self._on_close,
                **self.settings.login,
            )
            self._failure = None
        return self._client

    async def _disconnect(self) -> None:
        if self._client:
            with suppress(errors.Error, OSError):
                await asyncio.wait_for(self._client.close(), 1)

    async def _on_error(self, error: Exception) -> None:
        if denied := _DENIED.search(str(error)):
            self.denied.add(denied[2].lower())
            self._wake.set()
        else:
            self._failure = error

    async def _on_close(self) -> None:
        self._wake.set()

    async def _exchange(
        self, requests: Sequence[Request], take: Callable[[int, Msg], bool], seconds: float
    ) -> None:
        client = await self._connected()
        inbox, wake = client.new_inbox(), asyncio.Event()
        self._wake, self.denied = wake, set()

        async def on_answer(answer: Msg) -> None:
            # A consumer's messages arrive under their own subjects.
            place = answer.subject.removeprefix(f"{inbox}.") if answer.subject.startswith(inbox) else "0"
            if not wake.is_set() and take(int(place), answer):
                wake.set()

        subscription = await client.subscribe(f"{inbox}.*", cb=on_answer)
        with suppress(errors.Error, OSError):
            async with asyncio.timeout(seconds):
                for place, each in enumerate(requests):
                    await client.publish(each.subject, each.payload, f"{inbox}.{place}", each.headers)
                await wake.wait()
        wake.set()
        with suppress(errors.Error):
            await subscription.unsubscribe()

    async def _tell(self, requests: Sequence[Request]) -> None:
        client, self.denied = await self._connected(), set()
        for each in requests:
            await client.publish(each.subject, each.payload)
        # The client writes a flush's ping ahead of what it has buffered, so only the second one follows it all.
        for _ in range(2):
            await client.flush(CONNECT_SECONDS)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()


def status_of(answer: Msg) -> str:
    """Return the code of a notice from the server, or "" for a message. Only a message can be replied to."""
    return "" if answer.reply or answer.data else (answer.headers or {}).get("Status", "")


def encode(**fields: object) -> bytes:
    return msgspec.json.encode(fields)
