"""From a source's URL, topic and options to librdkafka's settings."""

import fnmatch
import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

import re2
from cryptography import x509

from dlq.brokers.base import BrokerError
from dlq.brokers.kafka import tokens
from dlq.brokers.network import CA_CERTIFICATE, CLIENT_CERTIFICATE
from dlq.wire.options import Option

GROUP_PREFIX = "dlq-triage."
TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
OPTIONS = (
    Option("tls", "TLS", "auto: on when there is a password or a certificate.", ("auto", "on", "off")),
    Option(
        "sasl_mechanism",
        "SASL mechanism",
        "For the login in the URL. AWS_MSK_IAM takes AWS keys there, or none.",
        ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", tokens.OIDC, tokens.MSK_IAM),
    ),
    CA_CERTIFICATE,
    CLIENT_CERTIFICATE,
    Option("client_key", "Client key", "PEM text.", multiline=True, secret=True),
    Option("client_key_password", "Password of the client key", secret=True),
    *(option for options in tokens.OPTIONS.values() for option in options),
    Option(
        "group",
        "Consumer group",
        f"Records how far DLQ Triage has read. Default: {GROUP_PREFIX}TOPIC.",
        per_source=True,
    ),
    Option(
        "compression",
        "Compression of requeues",
        "For messages that fit their topic only when compressed.",
        ("none", "lz4", "zstd", "gzip", "snappy"),
        per_source=True,
    ),
)
_TLS_SETTINGS = {
    "ca_certificate": "ssl.ca.pem",
    "client_certificate": "ssl.certificate.pem",
    "client_key": "ssl.key.pem",
    "client_key_password": "ssl.key.password",
}
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?", re.ASCII)
_FORM = "kafka://[user:password@]host:port[,host:port]"


class Settings:
    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        location, _, query = url.partition("://")[2].partition("?")
        login, _, addresses = location.rpartition("@")
        chosen = _chosen(options, query)
        self.addresses = _addresses(addresses.removesuffix("/"))
        self.queue = queue
        self.matches = None if TOPIC_NAME.fullmatch(queue) else _pattern(queue)
        self.group = chosen["group"] or _default_group(queue)
        self.compression = chosen["compression"]
        mechanism = chosen["sasl_mechanism"]
        tokens.refuse_unused(mechanism, chosen)
        user, password = _credentials(login)
        self.oidc = mechanism == tokens.OIDC
        self.msk = (
            tokens.MskSigner(self.addresses, user, password, chosen) if mechanism == tokens.MSK_IAM else None
        )
        self.sasl = bool(login or self.oidc or self.msk)
        self.user = user or _subject(chosen["client_certificate"])
        certified = any(chosen[name] for name in _TLS_SETTINGS)
        self.tls = chosen["tls"] == "on" or (chosen["tls"] == "auto" and (self.sasl or certified))
        self.client: dict[str, Any] = {
            "bootstrap.servers": self.addresses,
            "client.id": "dlq-triage",
            "security.protocol": ("sasl_" if self.sasl else "") + ("ssl" if self.tls else "plaintext"),
            "allow.auto.create.topics": False,
            "socket.nagle.disable": True,
            "socket.keepalive.enable": True,
            "socket.timeout.ms": 10_000,
            "reconnect.backoff.max.ms": 2_000,
            "log_level": 0,  # failures reach the caller as errors, once
        }
        if self.msk:
            self.client |= {"sasl.mechanism": tokens.OIDC, "oauth_cb": self.msk.token}
        elif self.oidc:
            self.client |= tokens.oidc(user, password, chosen)
        elif self.sasl:
            self.client |= {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password}
        if self.tls:
            self.client |= _certificates(chosen)


def _chosen(options: Mapping[str, str], query: str) -> dict[str, str]:
    """Merge the options with the URL's query, which wins: a form also submits the choices that nobody touched."""
    given = dict(parse_qsl(query, keep_blank_values=True))
    names = [option.name for option in OPTIONS]
    if not given.keys() <= set(names):
        raise BrokerError(f"The URL's query may only set {', '.join(names)}.")
    return {
        option.name: _value(option, given.get(option.name, options.get(option.name, "")))
        for option in OPTIONS
    }


def _value(option: Option, value: str) -> str:
    if "\x00" in value:
        raise BrokerError(f"{option.label} must not hold a NUL character.", option.name)
    if not option.choices:
        return value if option.secret else value.strip()
    for choice in option.choices:
        if value.lower() in ("", choice.lower()):
            return choice
    raise BrokerError(f"{option.label} must be one of {', '.join(option.choices)}.", option.name)


def _addresses(text: str) -> str:
    found = []
    for address in text.split(","):
        match = _ADDRESS.fullmatch(address.strip())
        if not match or not 0 < int(match[2] or 9092) < 2**16:
            raise BrokerError(f"The URL must look like {_FORM}, with any ? in the password written as %3F.")
        found.append(f"{match[1]}:{match[2] or 9092}")
    return ",".join(found)


def _credentials(login: str) -> tuple[str, str]:
    user, _, password = (unquote(part) for part in login.partition(":"))
    if login and (not (user and password) or "\x00" in user + password):
        raise BrokerError(f"SASL needs both a user and a password: {_FORM}.")
    return user, password


def _subject(certificate: str) -> str:
    """Return the name by which Kafka knows a client that has no SASL login."""
    try:
        return x509.load_pem_x509_certificate(certificate.encode()).subject.rfc4514_string()
    except ValueError:
        return "ANONYMOUS"


def _certificates(chosen: Mapping[str, str]) -> dict[str, str]:
    for name in ("ca_certificate", "client_certificate", "client_key"):
        if chosen[name] and "-----BEGIN " not in chosen[name]:
            raise BrokerError("Paste the PEM text itself, from its -----BEGIN line on.", name)
    if bool(chosen["client_certificate"]) != bool(chosen["client_key"]):
        missing = "client_certificate" if chosen["client_key"] else "client_key"
        raise BrokerError("Mutual TLS needs both the client certificate and its key.", missing)
    return {setting: chosen[name] for name, setting in _TLS_SETTINGS.items() if chosen[name]}


def _pattern(queue: str) -> Callable[[str], object]:
    if queue.startswith("^"):
        quiet = re2.Options()
        quiet.log_errors = False
        try:
            matches: Callable[[str], object] = re2.compile(queue, quiet).match
        except re2.error:
            raise BrokerError("The topic pattern is not a valid regular expression.", "queue") from None
        return matches
    # A leading ".*" was meant as a regular expression, and as a wildcard would match nothing.
    if TOPIC_NAME.fullmatch(queue.replace("*", "x")) and not queue.startswith(".*"):
        return lambda topic: fnmatch.fnmatchcase(topic, queue)
    raise BrokerError(
        "Give a topic's name, a wildcard such as *.dlq, or a regular expression that starts with ^.", "queue"
    )


def _default_group(queue: str) -> str:
    if TOPIC_NAME.fullmatch(queue):
        return GROUP_PREFIX + queue
    return f"{GROUP_PREFIX}pattern-{hashlib.sha256(queue.encode()).hexdigest()[:12]}"
