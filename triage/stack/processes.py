"""What keeps child processes from outliving `triage up`."""

import ctypes
import signal
import sys

_PR_SET_PDEATHSIG = 1


def die_with_parent(stop: signal.Signals) -> None:
    """Ask Linux to send this process `stop` when its parent dies, even by `kill -9`."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(stop))
