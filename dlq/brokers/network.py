"""What the adapters that open their own sockets share: addresses, TLS, and plain words for failures."""

import base64
import socket
import ssl
import tempfile
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from urllib.parse import SplitResult, urlsplit

from dlq.brokers.base import BrokerError
from dlq.wire.options import Option

CA_CERTIFICATE = Option(
    "ca_certificate", "CA certificate", "PEM text, if a private CA signed the server's.", multiline=True
)
CLIENT_CERTIFICATE = Option(
    "client_certificate", "Client certificate", "PEM text, if the server asks for one.", multiline=True
)
TLS_OPTIONS = (
    CA_CERTIFICATE,
    CLIENT_CERTIFICATE,
    Option("client_key", "Client key", "PEM text, without a passphrase.", multiline=True, secret=True),
)


def parse(url: str, example: str, needs_host: bool = True) -> SplitResult:
    problem = f"The URL should look like {example}. Percent-encode any / ? # or @ in a password."
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        malformed = parts.port == 0 or (needs_host and not parts.hostname)
    except ValueError:
        # The cause quotes the URL, which may hold a password.
        raise BrokerError(problem) from None
    # An unescaped / ? or # in a password ends the host early, and would show the password as a path.
    cut_short = "@" in parts.path + parts.query + parts.fragment and parts.scheme not in ("http", "https")
    if malformed or (cut_short and parts.netloc) or " " in parts.netloc or not url.isprintable():
        raise BrokerError(problem)
    return parts


def web_url(option: Option, options: Mapping[str, str]) -> str:
    """Return an option that is a URL for us to call, or "". It is shown again, so it must hold no login."""
    url = options.get(option.name, "").strip()
    try:
        parts = parse(url, "") if url else None
        if not parts or (parts.scheme in ("http", "https") and "@" not in parts.netloc):
            return url
    except BrokerError:
        pass
    raise BrokerError(
        f"The {option.label} must start with https:// or http://, and hold no user or password.", option.name
    )


def spelling(host: str, port: int) -> str:
    """Return one spelling for the usual ways to write an address, without asking a name server."""
    host = host.lower().strip("[]").removesuffix(".")
    return f"{'127.0.0.1' if host == 'localhost' else host}:{port}"


def resolved(host: str, port: int) -> set[str]:
    """Return the addresses of a host. Not for TLS, where one address can serve many brokers by name."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        return set()
    return {spelling(str(address[0]), port) for *_, address in found}


def basic_login(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def check_choices(known: Iterable[Option], options: Mapping[str, str]) -> None:
    for option in known:
        if option.choices and options.get(option.name) not in (None, "", *option.choices):
            raise BrokerError(f"{option.label} must be one of: {', '.join(option.choices)}.", option.name)


def tls_context(options: Mapping[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=options.get("ca_certificate") or None)
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise BrokerError("The CA certificate is not a certificate in PEM form.", "ca_certificate") from error
    certificate, key = options.get("client_certificate", ""), options.get("client_key", "")
    if certificate or key:
        _identify(context, f"{certificate}\n{key}")
    return context


@cache
def public_authorities() -> str:
    """Return the CA certificates that this machine trusts, as PEM text."""
    return "".join(map(ssl.DER_cert_to_PEM_cert, ssl.create_default_context().get_ca_certs(binary_form=True)))


def tls_for(parts: SplitResult, options: Mapping[str, str]) -> ssl.SSLContext | None:
    """Return the TLS context: None for a plain scheme, where a certificate would give a false sense of safety."""
    if parts.scheme in ("amqps", "amqp1s", "rediss", "https"):
        return _shared_context(*(options.get(option.name, "") for option in TLS_OPTIONS))
    if any(options.get(option.name) for option in TLS_OPTIONS):
        raise BrokerError(f"Certificates are used only with TLS: start the URL with {parts.scheme}s://.")
    return None


@lru_cache(maxsize=256)
def _shared_context(*pem: str) -> ssl.SSLContext:
    """Make one context for all of a connection's sources, since reading the system's CAs is slow."""
    return tls_context({option.name: text for option, text in zip(TLS_OPTIONS, pem, strict=True)})


def _identify(context: ssl.SSLContext, pem: str) -> None:
    # The standard library reads keys only from files. This one is private and gone on return.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(pem)
        file.flush()
        try:
            context.load_cert_chain(file.name, password="")
        except ssl.SSLError as error:
            problem = (
                "The client certificate and key must be a matching pair in PEM form, with no passphrase."
            )
            raise BrokerError(problem, "client_key") from error


def unreachable(error: BaseException, place: str) -> BrokerError:
    """Say why a connection to `place` could not be made."""
    match error:
        case ssl.SSLCertVerificationError():
            problem = (
                f"The certificate of {place} is not trusted: {error.verify_message.rstrip('.')}. Check the "
                "host name and the CA certificate."
            )
            return BrokerError(problem, "ca_certificate")
        case ssl.SSLError() if any(word in str(error) for word in ("CERTIFICATE", "UNKNOWN_CA")):
            return BrokerError(
                f"{place} requires a client certificate. Give one that it trusts.", "client_certificate"
            )
        case ssl.SSLError():
            return BrokerError(f"TLS with {place} failed. Check that this port speaks TLS.")
        case socket.gaierror():
            return BrokerError(f"The host name of {place} cannot be found. Check its spelling.")
        case ConnectionRefusedError() | FileNotFoundError():
            return BrokerError(
                f"Nothing is listening at {place}. Check the host and port, and that it is up."
            )
        case TimeoutError():
            return BrokerError(f"{place} did not answer in time. Check the host, the port and any firewall.")
    return BrokerError(f"The connection to {place} failed: {getattr(error, 'strerror', None) or error}")
