"""Forms only lay out the fields. The use cases do the checking, as they do for the API."""

from collections.abc import Iterable
from typing import Any, cast

from django import forms

from triage.access.queries import teams
from triage.access.scope import Scope
from triage.alerts import queries
from triage.alerts.conditions import CONDITIONS
from triage.alerts.models import Channel, Severity
from triage.alerts.transports import TRANSPORTS
from triage.errors import queries as errors

DURATIONS = [(30, "30 minutes"), (120, "2 hours"), (480, "8 hours"), (1_440, "1 day"), (10_080, "1 week")]


def _conditions() -> list[tuple[str, str]]:
    return [(each.name, each.label) for each in CONDITIONS.values()]


class TeamForm(forms.Form):
    """A form with a choice of the scope's teams, if there are any."""

    team = forms.ChoiceField(required=False)

    def offer(self, name: str, choices: Iterable[tuple[str, str]], none: str = "") -> None:
        cast(forms.ChoiceField, self.fields[name]).choices = [*([("", none)] if none else []), *choices]

    def offer_teams(self, scope: Scope, none: str) -> None:
        if names := list(teams(scope).values_list("name", "name")):
            self.offer("team", names, none)
        else:
            del self.fields["team"]


class SubjectForm(TeamForm):
    """A form whose source and service are chosen from those that exist."""

    source = forms.ChoiceField(required=False)
    service = forms.ChoiceField(required=False)

    def __init__(self, data: Any, scope: Scope, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        for name, choices in queries.subjects(scope).items():
            self.offer(name, ((it, it) for it in choices), "Any")
        self.offer_teams(scope, "Any")


class RuleForm(SubjectForm):
    field_order = ["name", "condition"]
    name = forms.CharField()
    condition = forms.ChoiceField(choices=_conditions, initial="depth")
    overrides = forms.BooleanField(
        label="Override the default rule for that team, source or service",
        required=False,
        help_text="What an override leaves empty follows the default rule. Any other rule applies beside it.",
    )
    threshold = forms.FloatField(
        required=False, help_text="For its unit, see “What the threshold counts”. Empty: the default."
    )
    for_seconds = forms.IntegerField(
        label="Must last, in seconds", required=False, help_text="Empty: the default."
    )
    severity = forms.ChoiceField(choices=[("", "Default"), *Severity.choices], required=False)
    repeat_seconds = forms.IntegerField(
        label="Repeat until acknowledged, in seconds",
        required=False,
        help_text="Empty: the default. 0 for never.",
    )
    runbook = forms.ChoiceField(
        required=False,
        help_text="A runbook for the alert's group or error code comes first.",
    )
    channels = forms.MultipleChoiceField(
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="With none ticked, an override notifies the default rule's, and any other rule all of the team's.",
    )
    enabled = forms.BooleanField(required=False, initial=True)

    def __init__(self, data: Any, scope: Scope, initial: dict[str, Any]) -> None:
        super().__init__(data, scope, initial)
        self.offer(
            "runbook", errors.runbooks(scope).order_by("title").values_list("slug", "title"), "Default"
        )
        self.offer("channels", queries.channels_for(scope).values_list("name", "name"))


class ChannelForm(TeamForm):
    field_order = ["name", "team"]
    name = forms.CharField()
    kind = forms.ChoiceField(choices=[(kind, transport.label) for kind, transport in TRANSPORTS.items()])
    url = forms.CharField(
        label="URL",
        widget=forms.TextInput({"autocomplete": "off", "spellcheck": "false"}),
        help_text="Stored encrypted, and never shown again.",
    )
    secret = forms.CharField(
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}, render_value=True),
        help_text="Optional: a webhook's signing secret, a PagerDuty key, an SMTP password or a bearer token.",
    )
    callback_secret = forms.CharField(
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}, render_value=True),
        help_text="Optional: the secret of a PagerDuty webhook subscription, or a Slack app's signing secret, "
        "so that people can acknowledge there.",
    )

    def __init__(self, data: Any, scope: Scope, channel: Channel | None) -> None:
        stored = (
            {"name": channel.name, "kind": channel.kind, "team": str(channel.team or "")} if channel else {}
        )
        super().__init__(data, initial=stored)
        self.offer_teams(scope, "None: a default channel" if scope.is_everything else "")
        if channel:
            self.fields["url"].required = False
            self.fields["url"].help_text = f"Empty: keep the one at {channel.address}."


class SilenceForm(SubjectForm):
    condition = forms.ChoiceField(choices=lambda: [("", "Any"), *_conditions()], required=False)
    rule = forms.ChoiceField(required=False, help_text="With everything at Any, every alert is silenced.")
    minutes = forms.TypedChoiceField(label="For", choices=DURATIONS, coerce=int, initial=120)
    reason = forms.CharField(widget=forms.TextInput({"autocomplete": "off"}))

    def __init__(self, data: Any, scope: Scope, initial: dict[str, Any]) -> None:
        super().__init__(data, scope, initial)
        self.offer("rule", queries.rules(scope).order_by("name").values_list("name", "name"), "Any")


class MergeForm(forms.Form):
    incident = forms.IntegerField(min_value=1)


class PeriodForm(forms.Form):
    since = forms.DateField(label="From", widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To", widget=forms.DateInput({"type": "date"}))
