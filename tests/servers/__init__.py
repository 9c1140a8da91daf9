"""Real servers for tests. Every module here is loaded as a pytest plugin, so its fixtures need no import."""

import os
import socket
from typing import NoReturn

import pytest


def unavailable(reason) -> NoReturn:
    """Skip a test whose program cannot be had. CI must have every program, so there it fails."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"Required under CI=true: {reason}", pytrace=False)
    pytest.skip(f"NOT TESTED: {reason}", allow_module_level=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
