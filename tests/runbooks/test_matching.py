import pytest

from runbooks.matching import Subject, runbook_for, runbooks_for
from runbooks.models import CLASSES, CONDITIONS, Runbook

pytestmark = pytest.mark.django_db


def add(slug, **match):
    return Runbook.objects.create(slug=slug, title=slug, **match)


def test_every_class_and_condition_has_its_page():
    assert [runbook_for(error_class=name).slug for name in CLASSES] == [f"class-{name}" for name in CLASSES]
    assert tuple(runbook_for(condition=name).slug for name in CONDITIONS) == CONDITIONS
    assert runbook_for(condition="age").get_absolute_url() == "/runbooks/age/"


def test_group_beats_code_beats_source_beats_class():
    pages = [add("a", group=7), add("b", code="E1"), add("c", source="orders"), add("d", error_class="auth")]
    for page in pages:
        assert runbook_for(group=7, code="E1", source="orders", error_class="auth", condition="age") == page
        page.delete()


def test_several_subjects_get_what_each_would_get_alone():
    add("seven", group=7)
    add("eight-in-orders", group=8, source="orders")
    add("coded", code="E1")
    wanted = [Subject(7), Subject(8, error_class="auth"), Subject(8, source="orders"), Subject(9, code="E1")]
    assert [page.slug for page in runbooks_for(wanted)] == ["seven", "class-auth", "eight-in-orders", "coded"]


def test_every_criterion_must_be_met():
    add("both", source="orders", error_class="auth")
    add("nothing")
    assert runbook_for(source="orders", error_class="auth").slug == "both"
    assert runbook_for(source="orders", error_class="poison").slug == "class-poison"
    assert runbook_for(source="orders").slug == "class-unknown"


@pytest.mark.parametrize(
    ("condition", "slug"), [("depth", "class-auth"), ("new-cause", "class-auth"), ("halted", "halted")]
)
def test_the_class_wins_only_over_a_vague_condition(condition, slug):
    assert runbook_for(error_class="auth", condition=condition).slug == slug


def test_the_page_with_the_most_matching_labels_wins():
    add("disk-db", labels={"alertname": "DiskFull", "team": "db"})
    add("disk", labels={"alertname": "DiskFull"})
    assert runbook_for(condition="external", labels={"alertname": "DiskFull", "team": "db"}).slug == "disk-db"
    assert runbook_for(condition="external", labels={"alertname": "DiskFull", "team": "web"}).slug == "disk"
    assert runbook_for(labels={"alertname": "Other"}).slug == "external"


def test_there_is_a_page_even_when_the_table_is_empty():
    Runbook.objects.all().delete()
    assert runbook_for().slug == "class-unknown"
