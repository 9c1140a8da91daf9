"""Validation that the use cases share."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from triage.alerts import sources
from triage.errors.checks import invalid
from triage.errors.models import Service

Name = Annotated[str, Field(max_length=300, pattern=r"^[^\x00-\x1f]*$")]
Note = Annotated[str, Field(max_length=2_000, pattern=r"^[^\x00]*$")]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


def parse(shape: type[S], values: dict[str, Any]) -> S:
    try:
        return shape.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise invalid(str(first["loc"][0]) if first["loc"] else "body", first["msg"]) from None


def subject(source: str, service: str) -> None:
    """A misspelt name would make a rule or a silence that never applies."""
    if source and service:
        raise invalid("service", "name a source or a service, not both.")
    if source and not sources.get().exists(source):
        raise invalid("source", f"there is no source called {source!r}.")
    if service and not Service.objects.filter(name=service).exists():
        raise invalid("service", f"there is no service called {service!r}.")
