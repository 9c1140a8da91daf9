"""Everything that can be said about one error."""

from collections.abc import Sequence

from triage.diagnosis.classes import matches
from triage.diagnosis.fingerprint import root_of
from triage.diagnosis.masking import DEFAULT_MASKER, Masker
from triage.diagnosis.types import Cause, Diagnosis, Error, ErrorClass, UserRule


def diagnose(error: Error, rules: Sequence[UserRule] = (), masker: Masker = DEFAULT_MASKER) -> Diagnosis:
    root = root_of(error)
    title = masker.text(": ".join(filter(None, (root.type, root.message))))[:200].replace("\0", "")
    found = next((rule.error_class for rule in rules if matches(rule, error)), ErrorClass.UNKNOWN)
    chain = error.causes or (Cause(root.type, root.message),)
    return Diagnosis(root, chain, title, found, "no rule matches", error.dependency, False)
