"""The request for an action, in the same form from the page, the API and the command line."""

import uuid
from datetime import timedelta
from typing import Annotated, Any

import msgspec
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field

from dlq.actions.models import Kind
from dlq.payloads import edit as edits
from dlq.repairs import queries as repair_queries
from triage.access.roles import Actor, Role
from triage.core import amounts, sql, validation
from triage.core.problems import Problem, invalid

MOST_IDS = 100_000
FURTHEST_START = timedelta(days=366)
# A clock may be a little slow. An earlier start is more likely a mistyped day or zone.
_PAST_START = timedelta(minutes=5)
NEED_A_NOTE = (Kind.SKIP, Kind.ANNOTATE, Kind.ERASE)


def role_for(kind: Kind) -> Role:
    return Role.ADMIN if kind == Kind.ERASE else Role.OPERATOR


class EditRequest(BaseModel):
    """A jq program, a new body for one entry, or JSON fields to set and remove by their dotted paths."""

    model_config = ConfigDict(extra="forbid")

    body: str | None = None
    set: dict[str, Any] = {}
    set_json: dict[str, str] = Field(
        default={}, description="Like `set`, with each value as JSON text, kept as written."
    )
    remove: list[str] = []
    jq: str | None = Field(default=None, description="Run on each body. It can read `$headers` and `$key`.")
    repair: str | None = Field(default=None, description="The name of a saved repair, in place of `jq`.")
    whole_message: bool = Field(
        default=False,
        description="Run `jq` on `{body, headers, key}`, so that it can set headers and the key.",
    )
    reveal: bool = Field(
        default=False,
        description="Let the result show what `jq` makes from masked values. It is audited as a reveal.",
    )

    def check(self, actor: Actor) -> None:
        """Put a saved repair's program in the place of its name, and refuse what could not be applied to any body."""
        if self.repair is not None:
            if self.jq is not None:
                raise invalid("edit", "give either `jq` or `repair`.")
            if not (saved := repair_queries.named(actor.scope, self.repair)):
                raise invalid("edit", f"there is no saved repair named “{sql.storable(self.repair, 100)}”.")
            self.jq, self.whole_message, self.repair = saved.jq, saved.whole_message, None
        try:
            edits.check(self.as_edit())
        except (edits.EditError, UnicodeError) as error:
            raise invalid("edit", str(error)) from None

    def as_edit(self) -> edits.Edit:
        values = {path: msgspec.json.encode(value).decode() for path, value in self.set.items()}
        jq = self.jq and self.jq.replace("\r\n", "\n").strip()
        return edits.Edit(
            self.body, values | self.set_json, self.remove, jq or None, self.whole_message, self.reveal
        )


class ActionRequest(validation.Settings):
    action: Kind
    ids: list[Annotated[int, Field(ge=0, lt=2**63)]] | None = Field(
        default=None, min_length=1, max_length=MOST_IDS
    )
    filter: dict[str, Any] | None = None
    selection: uuid.UUID | None = None
    note: str | None = Field(default=None, max_length=10_000, pattern=validation.NO_NUL)
    ramp: bool = True
    rate: float | None = Field(default=None, gt=0, le=1_000_000)
    to: str | None = Field(default=None, max_length=1_000, pattern=validation.ONE_LINE)
    edit: EditRequest | None = None
    include_duplicates: bool = Field(
        default=False, description="Also send entries marked as possible duplicates."
    )
    overwrite_newer: bool = Field(
        default=False, description="Send to a compacted topic even where a key has a newer record."
    )
    start_at: validation.Moment | None = Field(
        default=None, description="When to start; UTC unless it names an offset. The entries are chosen now."
    )
    dry_run: bool = False

    @property
    def encoded_edit(self) -> bytes | None:
        return msgspec.json.encode(self.edit.as_edit(), order="sorted") if self.edit else None

    @classmethod
    def parse(cls, **values: Any) -> "ActionRequest":
        return validation.parse(cls, values)

    def check_start(self) -> None:
        now = timezone.now()
        if self.start_at and not now - _PAST_START <= self.start_at <= now + FURTHEST_START:
            detail = (
                f"start_at: give a time within the next year. It is now {amounts.clock_time(now, year=True)}."
            )
            raise Problem(detail, field="start_at")

    def check(self, actor: Actor) -> None:
        actor.require_somewhere(role_for(self.action))
        if self.action == Kind.MARK_UNKNOWN:
            raise Problem("action: only a restored database that goes live does this.", field="action")
        if [self.ids, self.filter, self.selection].count(None) != 2:
            raise Problem("Give exactly one of `ids`, `filter` and `selection`.", field="ids")
        if self.action in NEED_A_NOTE and not self.dry_run and not (self.note or "").strip():
            raise Problem(
                f"note: say why, for whoever reads this later. {self.action.label} needs it.", field="note"
            )
        for name in ("to", "edit"):
            if getattr(self, name) and not self.action.reaches_consumers:
                raise Problem(f"{name}: only requeue, resend and send_again take this.", field=name)
        if self.edit:
            self.edit.check(actor)
