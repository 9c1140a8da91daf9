from typing import Any

from django.apps import AppConfig
from django.db import connection
from django.db.models.signals import post_migrate


class RunbooksConfig(AppConfig):
    name = "runbooks"

    def ready(self) -> None:
        post_migrate.connect(_install, sender=self)


def _install(**_: Any) -> None:
    from runbooks import shipped

    # Migrating backwards, or another app alone, sends the signal too.
    if "runbooks_runbook" in connection.introspection.table_names():
        shipped.install()
