"""The `triage` command, which `manage.py` also is."""

import os
import secrets
import sys

from triage.stack import StackError

NEED_NO_DATA = {"classify", "help", "version", "--version"}


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "triage.settings"
    arguments = sys.argv[1:] or ["help"]
    if arguments[0] in NEED_NO_DATA or {"-h", "--help"} & set(arguments):
        # Settings want a key. These commands never use it, and must work where nothing can be written.
        os.environ.setdefault("TRIAGE_SECRET_KEY", secrets.token_urlsafe(48))
    try:
        _run(arguments)
    except StackError as error:
        sys.exit(f"triage: {error}")


def _run(arguments: list[str]) -> None:
    from django.core.management import execute_from_command_line

    execute_from_command_line(["triage", *arguments])


if __name__ == "__main__":
    main()
