"""Improving on the fingerprinted rules where they know nothing of an error, or only something general."""

from triage.diagnosis.classes.built_in import RuleSet, Verdict, verdict_of
from triage.diagnosis.classes.wording import DECISIVE, PAIR, Evidence, evidence_of
from triage.diagnosis.types import ErrorClass

_TRANSIENT = ErrorClass.TRANSIENT
# Both hold the ends of fingerprinted rules' reasons, which never change.
_GENERAL_STATUSES = ("FailedPrecondition", "FAILED_PRECONDITION")
# Clients report a refused login as a failure to connect, and servers as a bad request.
_MAY_HIDE_A_LOGIN = ("connection failed", "ConnectionError", "ConnectException", "HTTP 400", "BadRequest")


def last_resort(causes: list[tuple[str, str]], code: str, status: int | None) -> Verdict | None:
    """Class an error that those rules do not know, given each cause's type and template from the root outwards."""
    added = (verdict_of(kind, template, code, status, RuleSet.ADDITIONS) for kind, template in causes)
    return next(filter(None, added), None) or _by_wording(causes, code)


def overruling(verdict: Verdict, template: str) -> Verdict | None:
    """Return the class that the message clearly gives, if it may take the place of the rule's."""
    if verdict.weak or verdict.why.endswith(_GENERAL_STATUSES):
        allowed = {ErrorClass.AUTH, ErrorClass.PROGRAMMER, ErrorClass.RESOURCE}
    elif verdict.why.endswith(_MAY_HIDE_A_LOGIN):
        allowed = {ErrorClass.AUTH}
    else:
        return None
    # The type has had its say, so only the message is read.
    clear = [each for each in evidence_of("", template) if each.weight >= PAIR]
    # "Error connecting" is only the rule again, but "connection refused" bears it out.
    enough = DECISIVE if verdict.error_class == _TRANSIENT else PAIR
    if any(each.error_class == verdict.error_class and each.weight >= enough for each in clear):
        return None
    return _explained(clear[0]) if clear and clear[0].error_class in allowed else None


def _by_wording(causes: list[tuple[str, str]], code: str) -> Verdict | None:
    """Class by the innermost cause that says anything, unless that is a guess and a wrapper is clear."""
    found = [_best(each) for kind, template in causes if (each := evidence_of(kind, f"{template}. {code}"))]
    if not found:
        return None
    clear = (each for each in found if each.weight >= PAIR and each.error_class != _TRANSIENT)
    return _explained(found[0] if found[0].weight >= PAIR else next(clear, found[0]))


def _best(ranked: tuple[Evidence, ...]) -> Evidence:
    """Return the strongest evidence. A retry is automatic, so `transient` must be over twice as strong as the next."""
    if ranked[0].error_class == _TRANSIENT and ranked[1:] and ranked[0].weight <= 2 * ranked[1].weight:
        return ranked[1]
    return ranked[0]


def _explained(evidence: Evidence) -> Verdict:
    words = " with ".join(f"“{each}”" for each in evidence.words)
    sure = evidence.weight >= PAIR or evidence.error_class == _TRANSIENT
    return Verdict(evidence.error_class, f"the wording {words}" if sure else f"a guess from {words}")
