"""Fields that say what a sibling holds: in {"field": "password", "value": "x"}, a label and its holder."""

from collections.abc import Callable, Mapping
from typing import Any


def _spelt(names: str) -> frozenset[str]:
    """In every case style, so that a field is looked up as it is written."""
    found: set[str] = set()
    for name in names.split():
        pascal = name.title().replace("_", "")
        found |= {name, name.upper(), name.replace("_", "-"), pascal, name[0] + pascal[1:]}
    return frozenset(found)


_VALUES = _spelt(
    "value values val rejected_value invalid_value attempted_value actual_value provided_value raw_value "
    "old_value new_value previous_value current_value original_value string_value field_value parameter_value"
)
# Vaguer holders count only beside a label that surely names a field: a task has a name and an input too.
HOLDERS_OF: dict[str, frozenset[str]] = {
    label: _VALUES | _spelt(holders)
    for labels, holders in (
        ("name key path param parameter parameter_key parameter_name header attribute column pointer", ""),
        ("field field_name property property_name property_path", "input old new from to before after"),
        ("loc", "input"),
        ("instance_path data_path", "data"),
    )
    for label in _spelt(labels)
}
# Objects that are nested deeper are taken for one, which bounds the memory that a run of brackets takes.
DEEPEST = 500
HOLDERS = frozenset().union(*HOLDERS_OF.values())


def secret_holders(fields: Mapping[Any, Any], names_secret: Callable[[Any], bool]) -> set[str]:
    """The names under which this object holds what one of its labels calls a secret."""
    labels = [name for name in fields if name in HOLDERS_OF and names_secret(fields[name])]
    return {holder for label in labels for holder in HOLDERS_OF[label]}
