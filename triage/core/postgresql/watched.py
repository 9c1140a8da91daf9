"""A psycopg connection that gives up on a server that has hung, or that another has replaced.

TCP cannot tell: the kernel of a stopped server still answers. Nor can a time limit, since a migration may rightly
take hours. So while a statement is silent, a second connection asks now and then whether its server is still there.
A pooler answers that one only when it has a session free, so its silence alone proves nothing.
"""

import math
import time
from collections.abc import Generator
from datetime import datetime
from typing import Any

import psycopg
from psycopg.errors import ConnectionTimeout

SILENT_SECONDS = 5.0
# After a hang, new connections fail at once for this long. Otherwise each queued request would wait out its own.
FAIL_FAST_SECONDS = 2.0
# Behind a silent pooler, with nobody else to ask. By then a server that works has enforced its `statement_timeout`.
LONGEST_DOUBT_SECONDS = 70.0
NO_ANSWER = "PostgreSQL does not answer."
NO_SESSION = "The pooler has no free connection, or PostgreSQL does not answer it."

_failing: dict[str, tuple[float, str]] = {}  # by address: until when, and which of the two


class WatchedConnection(psycopg.Connection[Any]):
    parameters: dict[str, Any]
    direct_parameters: dict[str, Any] | None = None  # those of the same server, past the pooler
    # When its server was started. While this is None, only quick statements run, and silence alone ends the wait.
    server_started_at: datetime | None = None
    is_watched = True
    is_pooled = True  # until its first answer, since only a pooler lets a client in and then keeps it waiting

    @classmethod
    def open(cls, **parameters: Any) -> "WatchedConnection":
        until, problem = _failing.get(_address(parameters), (-math.inf, ""))
        if time.monotonic() < until:
            raise ConnectionTimeout(problem)
        try:
            connection = cls.connect(**parameters)
        except ConnectionTimeout:
            _failing[_address(parameters)] = time.monotonic() + FAIL_FAST_SECONDS, NO_ANSWER
            raise ConnectionTimeout(NO_ANSWER) from None
        connection.parameters = parameters
        return connection

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._watch(gen) if self.is_watched else gen, *args, **kwargs)

    def _watch(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Pass on the steps of one exchange. psycopg wakes them ten times a second, with nothing ready."""
        silent_since, check_at = None, math.inf
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    silent_since = None
                elif silent_since is None:
                    silent_since = time.monotonic()
                    check_at = silent_since + SILENT_SECONDS
                elif time.monotonic() > check_at:
                    self._give_up_unless_server_answers(time.monotonic() - silent_since)
                    check_at = time.monotonic() + SILENT_SECONDS
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value

    def _give_up_unless_server_answers(self, silent_seconds: float) -> None:
        problem = NO_SESSION if self.is_pooled else NO_ANSWER
        if self.server_started_at is not None:
            answers = self._server_answers(self.parameters)
            if answers is None and self.direct_parameters:
                answers = self._server_answers(self.direct_parameters)
            if answers or (answers is None and silent_seconds < LONGEST_DOUBT_SECONDS):
                return
            problem = problem if answers is None else NO_ANSWER
        if self.server_started_at is None or self.is_pooled:
            _failing[_address(self.parameters)] = time.monotonic() + FAIL_FAST_SECONDS, problem
        self.pgconn.finish()
        raise ConnectionTimeout(problem)

    def _server_answers(self, parameters: dict[str, Any]) -> bool | None:
        """Say whether this connection's server answers at that address, or None if a pooler does not tell."""
        try:
            with self.open(**parameters, autocommit=True) as other:
                other.is_pooled = self.is_pooled
                started_at = other.execute("SELECT pg_postmaster_start_time()").fetchall()[0][0]
        except ConnectionTimeout as error:
            return None if str(error) == NO_SESSION else False
        except psycopg.OperationalError:
            # "Too many clients" is an answer. A pooler also refuses clients once its server has hung for a while.
            return None if self.is_pooled else True
        return bool(started_at == self.server_started_at)


def _address(parameters: dict[str, Any]) -> str:
    return f"{parameters.get('host')}:{parameters.get('port')}"
