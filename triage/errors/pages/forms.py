from collections.abc import Callable
from typing import TypeVar

from django.http import HttpRequest, QueryDict

from triage.access.roles import Actor, actor_of
from triage.problems import Problem, invalid

T = TypeVar("T")


def submitted(
    request: HttpRequest, use_case: Callable[[Actor, QueryDict], T]
) -> tuple[T | None, Problem | None]:
    """Run a use case on a posted form. Its refusal is returned, for the page to show beside what was typed."""
    if request.method != "POST":
        return None, None
    try:
        return use_case(actor_of(request), request.POST), None
    except Problem as problem:
        return None, problem


def number(form: QueryDict, field: str) -> int:
    try:
        return int(form.get(field) or 0)
    except ValueError:
        raise invalid(field, "give a whole number.") from None


def group_id(field: str, text: str) -> int:
    """From a number, or from a group's address."""
    digits = text.partition("?")[0].strip().rstrip("/").rpartition("/")[2]
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19):
        raise invalid(field, "give a group's number or address.")
    return int(digits)
