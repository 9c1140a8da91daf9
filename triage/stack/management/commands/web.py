import gc
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections
from django.urls import get_resolver

from triage.stack import addresses, web


class Command(BaseCommand):
    help = "Serve the pages and the API."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        addresses.add_arguments(parser)
        parser.add_argument(
            "--processes", type=int, default=web.default_processes(), help="default: one a core, up to 4"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if options["processes"] < 1:
            raise CommandError("--processes must be at least 1.")
        address = addresses.require_free(options["host"], options["port"])
        # The server forks: its processes should share the imported views, and must not share a connection.
        get_resolver().reverse_dict  # noqa: B018
        web.require_distinct_base_path()
        connections.close_all()
        gc.freeze()  # or each full collection would walk all that was imported, in the middle of a request
        web.serve(address, options["port"], options["processes"])
