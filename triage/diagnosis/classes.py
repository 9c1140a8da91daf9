"""Choosing an error's class."""

import re2

from triage.diagnosis.advice import ADVICE, Advice
from triage.diagnosis.types import Error, UserRule

__all__ = ["ADVICE", "Advice", "check_pattern", "matches"]


def check_pattern(pattern: str) -> None:
    try:
        re2.compile(pattern)
    except re2.error as problem:
        raise ValueError("This is not a valid pattern.") from problem


def matches(rule: UserRule, error: Error) -> bool:
    pairs = [(rule.type, error.type), (rule.message, error.message), (rule.code, error.code)]
    return all(re2.search(pattern, text) for pattern, text in pairs if pattern)
