"""The `triage` command, which `manage.py` also is."""

import atexit
import contextlib
import gc
import os
import secrets
import sys
from importlib import metadata

import django
from django.core.management import execute_from_command_line, get_commands, load_command_class
from django.db import InterfaceError, OperationalError, ProgrammingError, connections
from psycopg.errors import UndefinedTable

from triage.stack import StackError, locate

NEED_NO_DATA = {"classify", "help"}
ROLES = {"web", "worker", "scheduler", "collect"}
# These read or write what the secret key protects. `up` and `migrate` check it as they migrate.
NEED_THE_KEY = {*ROLES, "apply", "token"}
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "triage.settings"
    try:
        _run(sys.argv[1:] or ["help"])
    except StackError as error:
        sys.exit(f"triage: {error}")
    except (OperationalError, InterfaceError) as error:
        reason = str(error).partition("\n")[0]
        sys.exit(f"triage: The database is not available. {locate.database_advice()}\n({reason})")
    except ProgrammingError as error:
        if not isinstance(error.__cause__, UndefinedTable):
            raise
        sys.exit("triage: The database is not set up for this version. Run `triage migrate`.")
    except KeyboardInterrupt:
        sys.exit("triage: Stopped before it had finished.")


def _run(arguments: list[str]) -> None:
    if arguments[0] in ("version", "--version"):  # Django would load every app, and print its own.
        sys.stdout.write(f"{metadata.version('dlq-triage')}\n")
        return None
    if arguments[0] == "demo":
        arguments = ["up", "--demo", *arguments[1:]]
    command, argv = arguments[0], ["triage", *arguments]
    _collect_less_garbage(command)
    if command == "migrate":
        argv.append("--skip-checks")  # They would load every page, and `up` skips them too.
    if command in NEED_NO_DATA or {"-h", "--help"} & set(arguments):
        # Settings want a key. These commands never use it, and must work where nothing can be written.
        os.environ.setdefault("TRIAGE_SECRET_KEY", secrets.token_urlsafe(48))
    elif command == "up":
        from triage.stack.management.commands.up import Command

        # Django's dispatcher would load the settings, which depend on this command's options.
        return Command().run_from_argv(argv)
    else:
        django.setup()
        gc.freeze()  # All that has been loaded so far stays.
        if command in NEED_THE_KEY:
            _verify_key()
    if arguments in (["help"], ["--help"], ["-h"]):
        return _list_commands()
    gc.enable()
    return execute_from_command_line(argv)


def _collect_less_garbage(command: str) -> None:
    """Keep the garbage collector from walking, again and again, the lasting objects that loading code makes."""
    atexit.register(gc.freeze)  # or it would walk them once more as Python exits
    if command in ROLES or command == "up":
        gc.disable()  # until the code is loaded
    else:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def _list_commands() -> None:
    """Django's own list would bury these among thirty for developers, such as `flush`."""
    django.setup()
    lines = ["Usage: triage COMMAND. `triage COMMAND --help` lists its options.", ""]
    for name, app in sorted(get_commands().items()):
        if name == "migrate" or app.partition(".")[0] in ("dlq", "triage", "runbooks"):
            lines.append(f"  {name:<10} {load_command_class(app, name).help}")
    sys.stdout.write("\n".join(lines) + "\n")


def _verify_key() -> None:
    from triage.stack import secret

    with contextlib.suppress(OperationalError):  # Roles start, and wait, while the database is down.
        secret.verify()
    connections.close_all()


if __name__ == "__main__":
    main()
