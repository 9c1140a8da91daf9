"""Django's authentication backends for our accounts."""

from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.http import HttpRequest

from triage.access.models import User
from triage.access.roles import Role

# Apps that know nothing of roles ask for Django's permissions.
LEAST_ROLE = {
    "runbooks.view_runbook": Role.VIEWER,
    "runbooks.add_runbook": Role.OPERATOR,
    "runbooks.change_runbook": Role.OPERATOR,
    "runbooks.delete_runbook": Role.OPERATOR,
    "runbooks.add_tick": Role.OPERATOR,
}
# Every request begins with this, and the ORM would take longer to write it than PostgreSQL does to answer.
_WITH_ROLES = """
    SELECT *, ARRAY(SELECT ARRAY[team_id::text, role] FROM access_membership WHERE user_id = u.id) AS loaded_team_roles,
           EXISTS (SELECT FROM access_team) AS teams_exist
    FROM access_user u WHERE id = %s AND is_active
"""


class RoleBackend(ModelBackend):
    """Logs people in by password, and derives their permissions from their role."""

    def authenticate(
        self, request: HttpRequest | None, username: str | None = None, password: str | None = None, **_: Any
    ) -> User | None:
        # A phone capitalises the first letter of a name.
        names = User.objects.filter(username__iexact=username or "").values_list("username", flat=True)
        return super().authenticate(request, names.first() or username, password)

    def get_user(self, user_id: Any) -> User | None:
        """Read the account and its roles in teams, in one query. Someone who has no role left is logged out."""
        user: User | None = next(iter(User.objects.raw(_WITH_ROLES, [user_id])), None)
        return user if user and (user.role or user.loaded_team_roles) else None

    def get_all_permissions(self, user_obj: Any, obj: Any = None) -> set[str]:
        if not user_obj.is_active:
            return set()
        return {permission for permission, role in LEAST_ROLE.items() if user_obj.actor.has_somewhere(role)}
