"""The six sections of a runbook, and the headings that teams give them."""

import re

SECTIONS = {
    "Symptom and detection": re.compile(r"symptom|detection|meaning"),
    "Likely causes": re.compile(r"\bcauses?\b"),
    "Triage steps": re.compile(r"triage|diagnos|investigat|troubleshoot"),
    "Mitigations": re.compile(r"mitigat|remediat|resolution"),
    "Rollback": re.compile(r"roll(ing)?\W?back"),
    "Escalation": re.compile(r"escalat"),
}
WITH_STEPS = ("Triage steps", "Mitigations")
OUTLINE = "\n\n".join(f"## {name}\n\n{'1. ' if name in WITH_STEPS else ''}" for name in SECTIONS)


def named_by(heading: str) -> list[str]:
    """The sections that a heading stands for: "Mitigation and rollback" is two."""
    return [name for name, words in SECTIONS.items() if words.search(heading.lower())]
