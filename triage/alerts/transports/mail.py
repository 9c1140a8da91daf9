"""E-mail, as plain text."""

import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from urllib.parse import parse_qs, unquote

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from triage.alerts.transports.base import TIMEOUT_SECONDS, Failure, Notice, Transport

_PORTS = {"smtp": 25, "smtp+tls": 587, "smtps": 465}


class Mail(Transport):
    label = "E-mail"
    example = "smtp+tls://USER:PASSWORD@mail.example.com?to=oncall@example.com"
    schemes = tuple(_PORTS)

    def check(self) -> None:
        super().check()
        query = parse_qs(self.parts.query.replace("+", "%2B"))  # a plus belongs to the address
        self.to = [each for given in query.get("to", [""]) for each in given.split(",")]
        self.sender = query.get("from", [settings.DEFAULT_FROM_EMAIL])[0]
        try:
            for address in self.to + query.get("from", []):
                validate_email(address)
        except ValidationError:
            raise Failure(f"`to` and `from` must be e-mail addresses, as in {self.example}") from None

    def send(self, notice: Notice) -> None:
        message = EmailMessage()
        # An encoded word in an error's text would be decoded, line breaks and all.
        message["Subject"] = notice.title[:200].replace("=?", "= ?")
        message["From"], message["To"] = self.sender, ", ".join(self.to)
        message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain="dlq-triage")
        message["Auto-Submitted"] = "auto-generated"
        # Left to itself it is 8-bit, which smtplib sends without asking whether the server takes that.
        message.set_content(f"{notice.headline}\n\n{notice.text}\n", cte="quoted-printable")
        try:
            refused = self._hand_over(message)
        except smtplib.SMTPRecipientsRefused:
            raise Failure("The mail server refused the recipients.") from None
        except smtplib.SMTPResponseException as error:
            raise Failure(f"The mail server answered {error.smtp_code}.") from None
        except OSError as error:  # SMTP's other errors are among these
            raise Failure(f"The mail server cannot be used ({type(error).__name__}).") from None
        if refused:  # another try would repeat it to the rest
            raise Failure(f"The mail server refused {refused} of {len(self.to)} recipients.", final=True)

    def _hand_over(self, message: EmailMessage) -> int:
        """Say how many recipients were refused: smtplib raises only if all are."""
        parts = self.parts
        host, port = parts.hostname or "", parts.port or _PORTS[parts.scheme]
        with (
            smtplib.SMTP_SSL(host, port, timeout=TIMEOUT_SECONDS, context=ssl.create_default_context())
            if parts.scheme == "smtps"
            else smtplib.SMTP(host, port, timeout=TIMEOUT_SECONDS)
        ) as server:
            if parts.scheme == "smtp+tls":
                server.starttls(context=ssl.create_default_context())
            if parts.username:
                server.login(unquote(parts.username), self.secret or unquote(parts.password or ""))
            return len(server.send_message(message))
