"""What a transport is given, and what it must do."""

import hashlib
import hmac
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import ClassVar, NamedTuple
from urllib.parse import SplitResult, urlsplit

from msgspec import UNSET, Struct, UnsetType

from triage.core.amounts import clock_time
from triage.diagnosis.types import class_name

TIMEOUT_SECONDS = 10


class Reason(StrEnum):
    FIRING = "firing"
    AGAIN = "again"  # a cause joined it, or it grew worse
    UPDATE = "update"  # more has joined it, which is no reason for another page
    REPEAT = "repeat"
    REPLACED = "replaced"  # a later page stands for this one, at a receiver that pages once for each key
    RESEND = "resend"  # for a receiver that forgets an alert unless it keeps hearing of it
    ACKNOWLEDGED = "acknowledged"
    RESOLVED = "resolved"
    CLOSED = "closed"  # its rules no longer watch the trouble, which may go on
    TEST = "test"
    MESSAGE = "message"  # something to read, which is about no incident and pages nobody


PAGING = (Reason.FIRING, Reason.AGAIN, Reason.REPEAT)
_HEADINGS = {
    Reason.AGAIN: "Firing again",
    Reason.UPDATE: "Update",
    Reason.CLOSED: "No longer watched",
    Reason.REPEAT: "Still firing",
    Reason.ACKNOWLEDGED: "Acknowledged",
    Reason.RESOLVED: "Resolved",
    Reason.TEST: "Test",
    Reason.MESSAGE: "Message",
}


class TopCause(Struct):
    title: str
    error_class: str
    count: int

    def __str__(self) -> str:
        return f"{self.count:,} × {self.title} ({class_name(self.error_class)})"


class Answer(NamedTuple):
    """Someone acknowledged a page at its receiver."""

    person: str
    page_key: str
    incident_id: int = 0  # for a receiver that did not give the key back


def page_key(alert_id: int, fired_at: datetime, episode: int) -> str:
    """The name of a page at its receiver. The time tells apart two installations that share a receiver."""
    return f"dlq-triage-{alert_id}-{hashlib.sha256(fired_at.isoformat().encode()).hexdigest()[:8]}-{episode}"


class Notice(Struct, kw_only=True):
    """What a notification says. Its text is masked, and still needs escaping.

    `alert_id`, `fired_at`, `episode`, `rule`, `severity` and the subject stay the same in all notices of one page.
    """

    reason: Reason
    id: int = 0  # the same in every try
    alert_id: int = 0
    episode: int = 1
    secondary: bool = False  # another notice tells people the same; this one only ends an earlier page
    rule: str
    condition: str
    severity: str
    source: str = ""
    service: str = ""
    summary: str
    body: str = ""  # of a message
    affected: str = ""  # the sources and services, where there are several
    incident_id: int = 0
    incident_url: str = ""
    depth: int | None = None
    oldest: str = ""
    causes: list[TopCause] = []
    leads_with_cause: bool = False
    change: str = ""
    acknowledged_by: str = ""
    url: str
    runbook_url: str
    base_url: str
    fired_at: datetime
    resolved_at: datetime | None = None
    recipients: list[str] | UnsetType = UNSET  # those still to reach, once the others have it

    @property
    def key(self) -> str:
        return page_key(self.alert_id, self.fired_at, self.episode)

    @property
    def link(self) -> str:
        return self.incident_url or self.url

    @property
    def headline(self) -> str:
        cause = f": {self.causes[0].title}" if self.leads_with_cause else ""
        return " ".join(f"{self.summary}{cause}".split())

    @property
    def title(self) -> str:
        return f"[{_HEADINGS.get(self.reason, self.severity.capitalize())}] {self.headline}"

    @property
    def facts(self) -> dict[str, str]:
        facts = {
            "Source": "" if self.affected else self.source,
            "Service": "" if self.affected else self.service,
            "Affected": self.affected,
            "Began": clock_time(self.fired_at) if self.incident_id else "",
            "Depth": "" if self.depth is None else f"{self.depth:,}",
            "Oldest age": self.oldest,
            "Top causes": "\n".join(map(str, self.causes)),
            "Change": self.change,
            "Acknowledged by": self.acknowledged_by,
        }
        return {name: value for name, value in facts.items() if value}

    @property
    def text(self) -> str:
        if self.reason == Reason.MESSAGE:
            return f"{self.body}\n{self.link}".strip()
        lines = {**self.facts, "Incident": self.link, "Runbook": self.runbook_url}
        return "\n".join(f"{name}: {value}".replace("\n", "\n    ") for name, value in lines.items())


def without_mentions(text: str) -> str:
    """Stop text from mentioning anyone. In every chat service's markup, a mention begins with one of these."""
    return text.replace("@", "@\u200b").replace("<", "<\u200b")


class Failure(Exception):
    """A notice was not delivered. `final` means that trying again as it is cannot help.

    The message is shown and logged, so it never quotes the URL.
    """

    def __init__(self, words: str, *, final: bool = False, retry_after: float = 0) -> None:
        super().__init__(words)
        self.final = final
        self.retry_after = retry_after


class Deferred(Failure):
    """Some recipients have it, and the rest must be tried later, as when a mail server greylists them.

    It is final for the notice as it stands, which the first ones must not get again.
    """

    def __init__(self, words: str, recipients: list[str]) -> None:
        super().__init__(words, final=True)
        self.recipients = recipients


class Transport(ABC):
    """One way to reach people. Making one checks its settings without the network, and raises `Failure`."""

    label: ClassVar[str]
    example: ClassVar[str]
    schemes: ClassVar[tuple[str, ...]] = ("http", "https")
    reasons: ClassVar[set[Reason]] = {*PAGING, Reason.UPDATE, Reason.RESOLVED, Reason.CLOSED}
    keeps_state: ClassVar[bool] = False  # the receiver holds each page open until it is told of its end

    def __init__(self, url: str, secret: str = "", callback_secret: str = "") -> None:
        self.url = url
        self.secret = secret
        self.callback_secret = callback_secret
        self.check()

    @classmethod
    def takes(cls, notice: Notice) -> bool:
        return notice.reason in cls.reasons and (cls.keeps_state or not notice.secondary)

    @classmethod
    def is_pager(cls, address: str) -> bool:
        """Say whether anything sent to this `address` would page someone, so that it must get no messages."""
        return False

    def check(self) -> None:
        try:
            parts = self.parts
            good = parts.scheme in self.schemes and (parts.hostname or "").encode("idna") and parts.port != 0
        except ValueError:
            good = False
        if not good or " " in self.url:
            raise Failure(f"it should look like {self.example}")

    @property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    @property
    def address(self) -> str:
        """For showing. A path or a query can be a credential."""
        return f"{self.parts.scheme}://{self.parts.netloc.rpartition('@')[2]}"

    def read_callback(self, headers: Mapping[str, str], body: bytes) -> Answer | None:
        """Return the acknowledgement in a request from the receiver, if any. Raise `Failure` if it is not genuine."""
        raise Failure("this kind of channel takes no callbacks.")

    def check_signature(self, signed: bytes, version: str, given: Iterable[str]) -> None:
        """Raise `Failure` unless one of `given` is `VERSION=` and the HMAC-SHA256 of `signed`, in hex."""
        expected = f"{version}={hmac.digest(self.callback_secret.encode(), signed, 'sha256').hex()}".encode()
        if not self.callback_secret or not any(hmac.compare_digest(expected, it.encode()) for it in given):
            raise Failure("the signature does not match the channel's callback secret.")

    @abstractmethod
    def send(self, notice: Notice) -> None:
        """Return once the receiver has taken it, or raise `Failure`."""
