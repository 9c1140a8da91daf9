"""A webhook on loopback that prints each notification, so that the terminal is the pager."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from dlq.demo.failover import TEAM_OF
from dlq.demo.history import DEMO
from dlq.demo.night import TEAMS
from dlq.sources import queries as sources
from dlq_client.terminal import printable
from triage.access import queries
from triage.access.scope import EVERYTHING
from triage.alerts.services import channels

NAME = "terminal"
CONSUMER = "consumer"  # the path at which the same server takes requeued messages


class _Handler(BaseHTTPRequestHandler):
    timeout = 5
    last_printed = ""  # An incident that has paged twice ends both pages in the same words.

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for alert in () if self.path.endswith(CONSUMER) else json.loads(body)["alerts"]:
            words = _in_words(alert, json.loads(body)["notification_reason"], self.path.lstrip("/"))
            if words != _Handler.last_printed:
                print(printable(words), flush=True)
            _Handler.last_printed = words
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        """Log nothing, so that only notifications reach the terminal."""


def _in_words(alert: dict[str, Any], reason: str, team: str) -> str:
    notes = alert["annotations"]
    lines = [f"[{reason}] To {team or 'everyone'}: {notes['summary']}"]
    if alert["status"] == "firing":
        lines += [f"Incident: {alert['generatorURL']}", f"Runbook: {notes['runbook_url']}"]
    return "\n    ".join(lines)


def listen() -> str:
    server = HTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/"


def connect(url: str) -> None:
    """Point the default channel and each team's at this URL, whose port is new at each start."""
    for team in ("", *queries.teams_named(EVERYTHING, TEAMS).values_list("name", flat=True)):
        name = f"{team} {NAME}".strip()
        channels.save(
            DEMO, channels.parse({"name": name, "url": url + team, "team": team}), channels.named(name)
        )


def is_connected() -> bool:
    """Say whether the night has come as far as its pages."""
    return sources.sources(EVERYTHING).filter(name__in=TEAM_OF).exists()
