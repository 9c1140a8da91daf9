"""What the management commands that act for a person share."""

from typing import Any

from django.core.management.base import BaseCommand, CommandError

from triage.access.roles import COMMAND_LINE
from triage.problems import DATABASE_DOWN, Problem


class UserCommand(BaseCommand):
    """Turns refusals into one line and a failing exit status."""

    requires_system_checks = []
    actor = COMMAND_LINE

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except Problem as problem:
            raise CommandError(problem.detail) from None
        except DATABASE_DOWN:
            advice = "Start `triage up` with the same TRIAGE_DATA_DIR, or set DATABASE_URL."
            raise CommandError(f"The database is not available. {advice}") from None
