"""The adapters, by URL scheme. Each is imported on first use, because broker clients are large."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from dlq.brokers.base import Broker, BrokerError
from triage.core import plugins

GROUP = "dlq_triage.brokers"


class NotLoaded(BrokerError):
    """No adapter for a scheme is installed, or it cannot be imported."""


class Adapter(NamedTuple):
    """What is known of an adapter before it is imported. An entry point names a list of these."""

    label: str
    schemes: tuple[str, ...]
    path: str  # of its `Broker`, as "module:Class"
    extra: str = ""  # the extra of this product that installs its client


@cache
def _loaded() -> plugins.Loaded[Adapter]:
    return plugins.load(GROUP, lambda listed: plugins.instances(listed, Adapter))


@cache
def installed() -> dict[str, Adapter]:
    """Return the adapters by scheme. A plugin cannot take over a scheme that another adapter has."""
    found: dict[str, Adapter] = {}
    for each in (*_loaded().own, *_loaded().added):
        for scheme in each.schemes:
            found.setdefault(scheme, each)
    return found


def plugin_problems() -> list[str]:
    """Return a sentence for each plugin that did not load, or whose scheme is taken."""
    return _loaded().problems + [
        f"The plugin for {each.label} is not used for {scheme}://, which belongs to {owner.label}."
        for each in _loaded().added
        for scheme in each.schemes
        if (owner := installed()[scheme]) != each
    ]


def adapter(scheme: str) -> type[Broker]:
    if not (known := installed().get(scheme)):
        schemes = ", ".join(f"{each}://" for each in installed())
        raise NotLoaded(" ".join([f"The URL must start with one of {schemes}.", *plugin_problems()]))
    try:
        found: type[Broker] = resolve_name(known.path)
        if not issubclass(found, Broker):
            raise TypeError(f"{known.path} is not a Broker")
    except (Exception, SystemExit) as error:
        if known.extra and isinstance(error, ImportError):
            problem = f"The client for {known.label} is not installed. {plugins.install_advice(known.extra)}"
        else:
            problem = f"The adapter for {known.label} did not load: {plugins.why_not_loaded(error)}"
        raise NotLoaded(problem) from error
    return found


def scheme_of(url: str) -> str:
    return url.partition("://")[0].lower()


def connect(url: str, queue: str, options: Mapping[str, str]) -> Broker:
    return adapter(scheme_of(url))(url, queue, options)
