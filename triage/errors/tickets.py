"""The URLs that open an issue tracker's form for a new ticket, filled in for a group."""

from collections.abc import Iterable
from urllib.parse import SplitResult, parse_qsl, quote, urlencode, urlsplit

from django.conf import settings

from triage.core import amounts
from triage.core.problems import invalid
from triage.diagnosis.types import class_name
from triage.errors import active_rules
from triage.errors.models import Group, LinkTemplate

Kind = LinkTemplate.Kind
# The names of the title and the text in each tracker's query.
_FIELDS: dict[str, tuple[str, str]] = {
    Kind.JIRA: ("summary", "description"),
    Kind.GITHUB: ("title", "body"),
    Kind.LINEAR: ("title", "description"),
}
_JIRA_FORM = "/secure/CreateIssueDetails!init.jspa"
EXAMPLES: dict[str, str] = {
    Kind.JIRA: f"https://jira.example.com{_JIRA_FORM}?pid=10000&issuetype=1",
    Kind.GITHUB: "https://github.com/OWNER/REPOSITORY",
    Kind.LINEAR: "https://linear.app/team/ENG/new",
}
# Jira takes a title of 255 characters. Escaping can make each twelve long, and servers refuse URLs of 8 KB.
TITLE_CHARACTERS = 200


def form_of(kind: str, url: str) -> SplitResult:
    """Return the address of a tracker's form, given the URL that an admin typed, or refuse that."""
    parts = urlsplit(url)
    path, query = parts.path.rstrip("/"), dict(parse_qsl(parts.query))
    if kind == Kind.GITHUB and path.count("/") >= 2:
        return parts._replace(path="/".join(path.split("/")[:3]).removesuffix(".git") + "/issues/new")
    if kind == Kind.JIRA and all(query.get(name, "").isdecimal() for name in ("pid", "issuetype")):
        return parts._replace(path=path.partition("/secure/")[0] + _JIRA_FORM)
    if kind == Kind.LINEAR and (path.endswith("/new") or parts.hostname == "linear.new"):
        return parts
    ids = ", with the numbers of the project and the issue type" if kind == Kind.JIRA else ""
    raise invalid("url", f"it should look like {EXAMPLES[kind]}{ids}.")


def new_ticket_urls(templates: Iterable[LinkTemplate], group: Group) -> dict[str, str]:
    """Return the URL for each tracker among these templates, by its name and that of its team, if needed."""
    trackers = [each for each in templates if each.kind != Kind.ID]
    names = [each.name for each in trackers]
    return {
        each.name if names.count(each.name) == 1 else f"{each.name} of {each.team}": _new_ticket_url(
            each, group
        )
        for each in trackers
    }


def _new_ticket_url(tracker: LinkTemplate, group: Group) -> str:
    """Return the URL of a filled-in form. Of an error's text it holds only the masked title."""
    lines = (
        f"Class: {class_name(group.error_class)}",
        f"Entries waiting: {group.exact_depth:,}. Error events: {group.exact_events:,}.",
        f"First seen {amounts.clock_time(group.first_seen, year=True)}, "
        f"last seen {amounts.clock_time(group.exact_last_seen, year=True)}.",
        f"Details: {settings.BASE_URL}{group.get_absolute_url()}",
    )
    filled = (active_rules.masker().text(group.title)[:TITLE_CHARACTERS], "\n\n".join(lines))
    form, fields = form_of(tracker.kind, tracker.url), dict(zip(_FIELDS[tracker.kind], filled, strict=True))
    kept = [(name, value) for name, value in parse_qsl(form.query) if name not in fields]
    return form._replace(query=urlencode([*kept, *fields.items()], quote_via=quote), fragment="").geturl()
