from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from dlq.demo import playing
from triage.processes import stop_on_signals


class Command(BaseCommand):
    help = "Run the demo's shop. Only `triage up --demo` starts this."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        if not settings.DEMO:
            raise CommandError("Run `triage up --demo`, which keeps made-up data apart from yours.")
        playing.run_until(stop_on_signals())
