"""Reaching Redis through Sentinel, which names the present master."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.redis.link import Command, Endpoint, Link, Rejected
from dlq.wire.options import Option

Address = tuple[str, int]
MASTER = Option(
    "sentinel_master",
    "Sentinel: master's name",
    "Such as mymaster. The URL's host and port are then a Sentinel's, and its login is still the master's.",
    locates=True,
)
OTHERS = Option("sentinel_hosts", "Sentinel: other Sentinels", "As host:port, separated by commas.")
USER = Option("sentinel_user", "Sentinel: user", "If the Sentinels have a user of their own.")
PASSWORD = Option("sentinel_password", "Sentinel: password", "If the Sentinels ask for one.", secret=True)
OPTIONS = (MASTER, OTHERS, USER, PASSWORD)
_PORT = 26379
_MOST_SENTINELS = 9
_ASK_SECONDS = 2
# A deposed master goes on taking writes for a while, so Sentinel is asked again this often.
_RECHECK_SECONDS = 1


def endpoint_for(url: str, options: Mapping[str, str]) -> Endpoint:
    if options.get(MASTER.name, "").strip():
        return SentinelEndpoint(url, options)
    if any(options.get(option.name) for option in OPTIONS):
        raise BrokerError("To connect through Sentinel, give the master's name too.", MASTER.name)
    return Endpoint(url, options)


class SentinelEndpoint(Endpoint):
    default_port = _PORT

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        super().__init__(url, options)
        if not self.host:
            raise BrokerError("With Sentinel, the URL should look like redis://:password@sentinel:26379/0.")
        self._name = options[MASTER.name].strip()
        self._sentinels = [(self.host, self.port), *_addresses(options.get(OTHERS.name, ""))]
        self._login = {
            "username": options.get(USER.name) or None,
            "password": options.get(PASSWORD.name) or None,
        }
        self.spelling += f"/{self._name}"  # One Sentinel can watch several masters.

    def addresses(self) -> set[str]:
        return set() if self.tls else network.resolved(*self.master())

    def open(self) -> Link:
        return MasterLink(self)

    def master(self) -> Address:
        """Ask the Sentinels in turn, for as long as a connection may take. One that fails goes last."""
        errors: list[BrokerError] = []
        give_up = time.monotonic() + CONNECT_SECONDS - _ASK_SECONDS
        for sentinel in self._sentinels:
            try:
                return self._ask(sentinel)
            except BrokerError as error:
                errors.append(error)
                self._sentinels = [*(other for other in self._sentinels if other != sentinel), sentinel]
            if time.monotonic() > give_up:
                break
        raise next((error for error in errors if error.field != "url"), errors[0])

    def _ask(self, sentinel: Address) -> Address:
        place, patience = "{}:{}".format(*sentinel), _ASK_SECONDS
        connection = self.connection(
            sentinel, db=0, socket_timeout=patience, socket_connect_timeout=patience, **self._login
        )
        refusal = BrokerError(
            f"The Sentinel at {place} refused the password, or needs one. Check the Sentinels' password.",
            PASSWORD.name,
        )
        with closing(Link(connection, place, refusal)) as link:
            try:
                answer = link.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name)
            except Rejected as error:
                raise BrokerError(
                    f"{place} did not answer as a Sentinel, whose port is usually {_PORT}. {error}"
                ) from None
        if not answer:
            raise BrokerError(
                f"The Sentinel at {place} knows no master called “{self._name}”. Check the name.", MASTER.name
            )
        return answer[0].decode(), int(answer[1])


class MasterLink(Link):
    """A connection that moves to the new master after a failover. Like any link, it never repeats a command."""

    def __init__(self, endpoint: SentinelEndpoint) -> None:
        super().__init__(None, endpoint.place)
        self._endpoint = endpoint
        self._master: Address | None = None
        self._recheck_at = 0.0

    def call(self, *command: str | bytes | int, blocks: float = 0) -> Any:
        self._follow()
        return super().call(*command, blocks=blocks)

    def pipeline(self, commands: Sequence[Command], deadline: float) -> Iterator[Any]:
        self._follow()
        return super().pipeline(commands, deadline)

    def deposed(self) -> bool:
        with suppress(BrokerError):  # Without its Sentinels, a master stays the master.
            return self._endpoint.master() != self._master
        return False

    def close(self) -> None:
        if self._connection:
            super().close()
        self._master = None

    def _follow(self) -> None:
        if self._master and time.monotonic() < self._recheck_at:
            return
        if not self._master or self.deposed():
            self.close()
            self._connect(self._endpoint.master())
        self._recheck_at = time.monotonic() + _RECHECK_SECONDS

    def _connect(self, master: Address) -> None:
        self._connection, self._place = self._endpoint.connection(master), "{}:{}".format(*master)
        with suppress(Rejected):  # The permission is optional: a replica refuses writes in any case.
            if super().call("ROLE")[0] != b"master":
                self.close()
                raise BrokerError(
                    f"Sentinel says that {self._place} is the master, but it is a replica. A failover may be under way."
                )
        self._master = master


def _addresses(text: str) -> list[Address]:
    given = text.replace(",", " ").split()
    problem = BrokerError(
        f"Give at most {_MOST_SENTINELS} Sentinels, as host:port separated by commas.", OTHERS.name
    )
    if len(given) > _MOST_SENTINELS or "@" in text or "/" in text:
        raise problem
    try:
        parts = [network.parse(f"redis://{each}", "") for each in given]
    except BrokerError:
        raise problem from None
    return [(each.hostname or "", each.port or _PORT) for each in parts]
