"""Django as granian serves it.

A request is read whole on one of many cheap threads, and only then waits for one of a few database
connections. So a slow client holds no connection, and a burst cannot exhaust PostgreSQL's.
"""

import gc
import io
import json
import os
import queue
import signal
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings
from django.core.cache import close_caches
from django.core.handlers.base import reset_urlconf
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import DEFAULT_DB_ALIAS, close_old_connections, connections, reset_queries
from django.db.backends.base.base import BaseDatabaseWrapper
from django.http import FileResponse
from django.urls import get_resolver, is_valid_path
from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels

from triage.core.base_path import unrooted
from triage.core.processes import keep_memory_trimmed
from triage.stack import StackError
from triage.stack.processes import die_with_parent

THREADS = 256
CONNECTIONS = 8
_IN_MEMORY = 2**20
_PROBES = ("/healthz", "/readyz")
_CHECKS = ("/readyz", "/status/")
_Pool = queue.LifoQueue[BaseDatabaseWrapper]


def serve(address: str, port: int, processes: int) -> None:
    Granian(
        f"{__name__}:load",
        factory=True,
        address=address,
        port=port,
        interface=Interfaces.WSGI,
        http=HTTPModes.http1,
        websockets=False,
        workers=processes,
        blocking_threads=THREADS,
        backpressure=4096,  # It counts connections, idle ones too.
        respawn_failed_workers=True,
        workers_kill_timeout=20,
        # No access log: addresses hold searches, one-time links and ingest keys.
        log_access=False,
        log_level=LogLevels.error,
        log_dictconfig={"handlers": {}, "loggers": {"_granian": {"propagate": True}}},
    ).serve()


def require_distinct_base_path() -> None:
    """Refuse a base path that is also one of ours: a request would not show whether the proxy has stripped it."""
    base = settings.BASE_PATH
    routes = [forms[0][0] for _, found in get_resolver().reverse_dict.lists() for forms, *_ in found]
    own = ["static/", "api/v1/", "runbooks/", *routes]
    if base and (is_valid_path(f"{base}/") or any(f"/{path}/".startswith(f"{base}/") for path in own)):
        raise StackError(
            f"The path in TRIAGE_BASE_URL, {base}, is also the path of one of DLQ Triage's pages. "
            f"Choose another, such as /ops{base}."
        )


def default_processes() -> int:
    return min(os.cpu_count() or 1, 4)


def load() -> WSGIApplication:
    die_with_parent(signal.SIGTERM)
    keep_memory_trimmed()
    # A page makes thousands of objects. By default they would be scanned many times, and now and then all others too.
    gc.set_threshold(20_000)
    os.environ["PGAPPNAME"] = "triage web"  # as pg_stat_activity shows it
    # `Gateway` looks after the connections, and we log no queries and have no cache. Django's own upkeep would
    # look for all three, twice a request.
    for upkeep in (close_old_connections, reset_queries, close_caches, reset_urlconf):
        request_started.disconnect(upkeep)
        request_finished.disconnect(upkeep)
    return Gateway(get_wsgi_application())


class Gateway:
    def __init__(self, django: WSGIApplication) -> None:
        self.django = django
        self.for_requests = _pool(CONNECTIONS)
        self.for_checks = _pool(1)  # They must not queue behind requests that wait for a hung database.

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = unrooted(environ["PATH_INFO"])
        if path in _PROBES:
            environ["HTTP_HOST"] = "localhost"  # Orchestrators probe by IP address.
        if path == "/healthz":
            return _whole(self.django(environ, start_response))  # It must answer while the database hangs.
        if int(environ.get("CONTENT_LENGTH") or 0) > settings.MAX_FILE_BYTES:
            # Django would write all of an upload to disk, even before it asks who has sent it.
            start_response("413 Content Too Large", [("Content-Type", "application/problem+json")])
            return [_too_large()]
        if not _read_body(environ):
            start_response("400 Bad Request", [("Content-Type", "text/plain")])
            return [b"The request ended before its body did."]
        idle = self.for_checks if path in _CHECKS else self.for_requests
        return self._with_connection(idle, environ, start_response)

    def _with_connection(
        self, idle: _Pool, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        connection = connections[DEFAULT_DB_ALIAS] = idle.get()
        try:
            connection.close_if_unusable_or_obsolete()
            response: Any = self.django(environ, start_response)
            if not response.streaming:
                return _whole(response)
            return (
                cast(Iterable[bytes], response) if isinstance(response, FileResponse) else _stream(response)
            )
        finally:
            del connections[DEFAULT_DB_ALIAS]
            idle.put(connection)


def _too_large() -> bytes:
    detail = f"A file may hold {settings.MAX_FILE_BYTES >> 30} GiB. Import it in parts."
    problem = {"status": 413, "code": "too_large", "detail": detail, "correlation_id": uuid.uuid4().hex}
    return json.dumps(problem).encode()


def _pool(size: int) -> _Pool:
    """Last in, first out: a quiet server keeps using one connection, and never opens the others."""
    idle = _Pool()
    for _ in range(size):
        connection = connections.create_connection(DEFAULT_DB_ALIAS)
        connection.inc_thread_sharing()
        idle.put(connection)
    return idle


def _whole(response: Any) -> list[bytes]:
    """Read a response into a list, which granian sends without holding the thread."""
    try:
        return list(response)
    finally:
        response.close()


def _stream(response: Any) -> Iterator[bytes]:
    """Stream a download. It goes at its client's pace, so it queries on a connection of its own."""
    try:
        yield from response
    finally:
        response.close()
        connections.close_all()


def _read_body(environ: WSGIEnvironment) -> bool:
    """Buffer the body and state its length, without which Django reads nothing. False if it was cut short.

    granian ends a broken chunked body as it ends a whole one, so only a declared length can be checked.
    """
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    chunked = "HTTP_TRANSFER_ENCODING" in environ
    declared = int(environ.get("CONTENT_LENGTH") or 0)
    if not chunked and not 0 < declared <= limit:
        return True  # Django refuses an oversized body unread, unless it is a file upload.
    wanted = limit + 1 if chunked else declared
    body: IO[bytes] = io.BytesIO() if wanted <= _IN_MEMORY else tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
    while body.tell() < wanted and (
        chunk := environ["wsgi.input"].read(min(_IN_MEMORY, wanted - body.tell()))
    ):
        body.write(chunk)
    length = body.tell()
    body.seek(0)
    environ.update({"wsgi.input": body, "CONTENT_LENGTH": str(length)})
    return chunked or length == declared
