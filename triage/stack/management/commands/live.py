from argparse import ArgumentParser
from typing import Any

from triage.access.commands import UserCommand
from triage.stack import children, confirming, restores, secret


class Command(UserCommand):
    help = "Declare a restored database the live one, so that it collects, sends and notifies."

    def add_arguments(self, parser: ArgumentParser) -> None:
        confirming.add_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        with children.database():
            secret.verify()
            if not restores.is_inert():
                self.stdout.write("This database is the live one already.")
                return
            self.stdout.write(f"{restores.BEFORE_GOING_LIVE}\n\nWhen you declare this copy live:")
            for line in restores.ON_GOING_LIVE:
                self.stdout.write(f"- {line}")
            confirming.ask("Is the original stopped for good?", options["yes"])
            self.stdout.write("Marking entries. If you interrupt this, run it again and it goes on.")
            while left := restores.go_live(self.actor, options["reason"], seconds=5):
                self.stdout.write(f"{left:,} left to mark.")
                self.stdout.flush()
        self.stdout.write("This database is now the live one.")
