from html.parser import HTMLParser

import pytest
from django.template.loader import render_to_string
from hypothesis import given, settings
from hypothesis import strategies as st

from runbooks.document import Document

HOSTILE = [
    "<script>alert(1)</script>",
    '<img src=x onerror="alert(1)">',
    "[a](javascript:alert(1))",
    "[a](JaVaScRiPt&colon;alert(1))",
    "![a](data:image/png;base64,AA)",
    '[a](/ "x\\" onclick=\\"y")',
    '<div hx-post="/logout/" hx-trigger="load">',
    '```"><script>\nx\n```',
    "| a |\n|:-:|\n| b |",
    '[a](triage:"onclick=x)',
]


def shown(text, **options):
    return render_to_string("runbooks/prose.html", {"document": Document(text, **options)})


def steps(text):
    return [step.text for step in Document(text).steps]


class OnlyInertMarkup(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "img", "form", "iframe", "style", "svg")
        for name, value in attributes:
            assert name in ("href", "title", "class", "rel", "id", "start", "tabindex")
            assert name != "href" or not value.lower().startswith(("javascript:", "data:"))


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*HOSTILE, "\n", "\n\n", "## Triage steps\n", "1. ", "- ", "> ", "#", "[ ] "]))
)
def test_no_markdown_brings_active_markup(pieces):
    OnlyInertMarkup().feed(shown("".join(pieces)))


def test_markup_is_shown_as_text():
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in shown(HOSTILE[0])


def test_tables_code_and_diagram_source_are_kept():
    html = shown("| n |\n|--:|\n| 1 |\n\n```mermaid\nA --> B\n```")
    assert '<td class="num">1</td>' in html
    assert "<pre><code>A --&gt; B" in html


def test_only_lists_under_triage_and_mitigation_are_steps():
    text = """
# Triage runbook
## Causes
- no
## Diagnosis
1. **Look** at `it` [Open](triage:group)
   - closely
### Details
- [ ] Wait
## Mitigation
- Wait
## Rollback
1. no
"""
    assert steps(text) == ["Look at it closely", "Wait", "Wait (2)"]
    assert Document(text).missing == ["Symptom and detection", "Escalation"]


@pytest.mark.parametrize(
    ("options", "address"),
    [({"alert": 7}, "/alerts/7/do/requeue/"), ({"group": 3}, "/groups/3/"), ({}, "/groups/")],
)
def test_a_button_leads_as_near_to_its_action_as_is_known(options, address):
    assert f'href="{address}" class="button small"' in shown("[Requeue](triage:requeue)", **options)


def test_an_unknown_button_is_pointed_out_and_leads_nowhere():
    assert "href" not in shown("[Go](triage:purge)", alert=7)
    assert "no button triage:purge" in Document("[Go](triage:purge)").remarks[-1]


def test_links_between_a_repositorys_files_keep_working():
    html = shown("## Main\n[a](../db/Disk_Full.md#rollback) [b](#main) [c](https://example.com/x.md)")
    for part in (
        '"/runbooks/disk_full/#section-rollback"',
        '"#section-main"',
        'id="section-main"',
        "example.com/x.md",
    ):
        assert part in html
