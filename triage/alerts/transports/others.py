"""Every other service, through apprise. It takes a while to import, so that waits until it is used."""

from triage.alerts.transports.base import Failure, Notice, Transport

# Each chat service has its own markup, but mentions all begin with one of these.
_DEFUSED = str.maketrans({"@": "@\u200b", "<": "<\u200b"})


class Apprise(Transport):
    label = "Other, through Apprise"
    example = "ntfys://ntfy.example.com/on-call"

    def check(self) -> None:
        import apprise

        self.targets = apprise.Apprise()
        if not self.targets.add(self.url):
            raise Failure("this is not an http(s), pagerduty or smtp URL, nor one that Apprise knows.")

    @property
    def address(self) -> str:
        """For many services, what looks like a host is a token."""
        return f"{self.url.partition(':')[0][:30]}://"

    def send(self, notice: Notice) -> None:
        title, body = notice.title.translate(_DEFUSED), notice.text.translate(_DEFUSED)
        kind = "success" if notice.resolved_at else "failure" if notice.severity == "critical" else "warning"
        if not self.targets.notify(body, title, notify_type=kind, body_format="text"):
            raise Failure("Apprise could not deliver it. Check the URL, and that the service is up.")
