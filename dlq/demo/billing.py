"""The shop's own code, bug included. It knows nothing of DLQ Triage."""

import json
import socket
from typing import Any

BROKEN, FIXED = "1.42", "1.43"
HOME_CURRENCY = "EUR"
EUROS_PER_UNIT = {"EUR": 1.0, "GBP": 1.17, "USD": 0.92}


class Gateway:
    """The line to a payment provider, whose end answers only while it is `up`."""

    def __init__(self) -> None:
        self.up = True
        self._ours, self._theirs = socket.socketpair()
        self._ours.settimeout(0.001)

    def charge(self, cents: int) -> None:
        if self.up:
            self._theirs.sendall(b"ok")
        try:
            self._ours.recv(2)
        except TimeoutError:
            raise TimeoutError("The payment provider timed out") from None


def bill(body: bytes, release: str, gateway: Gateway) -> None:
    order = json.loads(body)
    if release == FIXED:
        order["currency"] = order["currency"] or HOME_CURRENCY
    gateway.charge(total_in_euro_cents(order))


def total_in_euro_cents(order: dict[str, Any]) -> int:
    rate = EUROS_PER_UNIT[order["currency"].upper()]
    cents: int = sum(item["cents"] * item["quantity"] for item in order["items"])
    return round(cents * rate)
