"""A TCP relay in front of a test's own server, for cutting a connection at a chosen moment."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    """Once a client has sent `mute_after`, that connection passes no more answers back.

    `mute_once_after` does so for one connection only, and first lets earlier requests be answered.
    """

    def __init__(self, port, mute_after=None):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._target = port
        self.mute_after = mute_after
        self.mute_once_after = None
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    server = socket.create_connection(("127.0.0.1", self._target))
                except ConnectionRefusedError:
                    client.close()
                    continue
                self._sockets += [client, server]
                muted = threading.Event()
                for direction in ((client, server, muted, True), (server, client, muted, False)):
                    threading.Thread(target=self._pass, args=direction, daemon=True).start()

    def _pass(self, source, sink, muted, from_client):
        with suppress(OSError):
            while data := source.recv(2**16):
                if from_client and self.mute_after and self.mute_after in data:
                    muted.set()
                if from_client and self.mute_once_after and (at := data.find(self.mute_once_after)) >= 0:
                    self.mute_once_after = None
                    sink.sendall(data[:at])
                    data = data[at:]
                    time.sleep(0.4)
                    muted.set()
                if not from_client and muted.is_set():
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
