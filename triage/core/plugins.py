"""Loading what installed packages add through entry points. This product's own parts load in the same way."""

import sys
from collections.abc import Callable, Iterable
from importlib.metadata import entry_points
from typing import Any, Generic, NamedTuple, TypeVar

import structlog

from triage.core import wording

log = structlog.get_logger()
T = TypeVar("T")
OWN_PACKAGE = "dlq-triage"


class Loaded(NamedTuple, Generic[T]):
    own: list[T]
    added: list[T]  # by other packages, in the order of their entry points' names
    problems: list[str]  # a sentence for each plugin that did not load


def load(group: str, read: Callable[[Any], Iterable[T]]) -> Loaded[T]:
    """Load a group of entry points. `read` gives the items of one, and raises if it has the wrong form."""
    loaded: Loaded[T] = Loaded([], [], [])
    for point in sorted(entry_points(group=group), key=lambda point: point.name):
        package = point.dist.name if point.dist else point.module
        if package == OWN_PACKAGE:
            loaded.own.extend(read(point.load()))
            continue
        try:
            loaded.added.extend(list(read(point.load())))
        except (Exception, SystemExit) as error:
            loaded.problems.append(f"The plugin {package} did not load: {why_not_loaded(error)}")
            log.exception("plugin did not load", plugin=package, entry_point=point.value)
    if not loaded.own:
        # Going on would store dead letters without their reasons.
        raise ImportError(f"The code is newer than its installation. {install_advice()}")
    return loaded


def why_not_loaded(error: BaseException) -> str:
    """Say why a plugin's code could not be loaded, and what to do about it."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"the Python module {error.name} is missing. Install it, and restart DLQ Triage."
    cause = str(error).rstrip(".") or wording.of_exception(error)
    return f"{cause}. Upgrade or uninstall its package, and restart DLQ Triage."


def instances(values: Iterable[object], kind: type[T]) -> Iterable[T]:
    """Yield the values, and raise at one that is not of this kind."""
    for value in values:
        if not isinstance(value, kind):
            raise TypeError(f"its entry point must name a list of {kind.__name__}")
        yield value


def install_advice(extra: str = "") -> str:
    """Return the sentence that says how to install the product, with one of its extras if that is named."""
    # Without -e, the copy that this installs would hide all later changes to the clone.
    command = f"{sys.executable} -m pip install -c constraints.txt -e '.{f'[{extra}]' * bool(extra)}'"
    return f"Run this in your clone of DLQ Triage, and restart it: {command}"
