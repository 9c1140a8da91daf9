from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dlq.handover import depths, descriptions, outstanding, shift
from dlq.handover.models import DepthRecord
from dlq.handover.report import Line, Report, Section, say
from dlq.sources.models import QueueCount, Source
from tests.dlq import engine
from triage.alerts import evaluation
from triage.alerts.models import Incident
from triage.errors import active_rules
from triage.errors.models import Group
from triage.errors.services import groups

NULL = {"type": "java.lang.NullPointerException", "message": "currency is null"}


@pytest.fixture
def night(api, http_service):
    active_rules.forget()
    engine.connect(http_service.url)
    deployed = (timezone.now() - timedelta(minutes=2)).isoformat()
    api("POST", "changes", {"service": "billing", "kind": "deploy", "version": "1.42", "at": deployed})
    engine.push(*({"body": f"order {number}", "error": NULL} for number in range(7)))
    engine.push({"body": "junk", "error": {"type": "JSONDecodeError", "message": "<script>[x](y)"}})
    evaluation.run()
    alert = api("GET", "alerts?condition=depth").json()["items"][0]
    api(
        "POST",
        f"alerts/{alert['id']}/acknowledge?note=Rolling back, password=hunter2hunter2",
        role="operator",
    )
    engine.work(engine.request("skip", filter={"class": "poison"}))
    api(
        "POST",
        "silences",
        {"source": "hooks", "reason": "Fix ships at nine", "minutes": 200},
        role="operator",
    )
    api("POST", "counts", {"service": "billing", "total": 1_000, "failed": 30})


def sections(client, query=""):
    head, *parts = client.get(f"/handover/{query}").context["report"].markdown.split("\n## ")
    return {"head": head} | dict(part.split("\n", 1) for part in parts)


def test_the_handover_tells_the_whole_night(night, viewer):
    told = sections(viewer)
    expected = {
        "head": ["8 dead letters", "7 entries waiting"],
        "What remains": [
            "`hooks` holds 7 entries",
            "7 waiting: `",
            "no channel",
            "`billing` has none of its",
        ],
        "Silences that will expire": [
            "in 3 h 20 min: `source hooks`",
            "Set by `token:operator`: `Fix ships at nine`",
        ],
        "What fired": [
            "**acknowledged**",
            "Acknowledged by `token:operator`",
            "Rolling back",
            "currency is null",
        ],
        "Causes": ["**programmer** 7 failures", "began 2 min after deploy 1.42 of billing", "none waiting"],
        "Changes": ["deploy 1.42 of billing"],
        "Who did what": [
            "`admin`: skip of 1 entry",
            "Why: `A reason.`",
            "Outcome: 1 done",
            "`acknowledge incident",
        ],
    }
    assert [(name, text) for name in expected for text in expected[name] if text not in told[name]] == []


def test_secrets_markup_and_the_admins_audit_records_stay_out(night, viewer):
    page = viewer.get("/handover/").text
    assert "&lt;script&gt;" in page
    assert [text for text in ("<script>[x]", "hunter2", "token.create") if text in page] == []


def test_an_earlier_period_shows_nothing_of_today(night, viewer):
    told = sections(viewer, "?start=2020-01-01T00:00&end=2020-01-02T08:00")
    assert "1 Jan 2020 00:00 UTC to 2 Jan 2020 08:00 UTC" in told["head"]
    assert [told[name].strip() for name in ("What fired", "Causes")] == ["No alert fired.", "Nothing failed."]
    assert "skip" not in told["Who did what"]
    assert told["What remained at its end"].strip() == "- No depths were recorded at that time."
    assert "waiting" not in told["head"]
    assert "hooks" not in told["Silences that will expire"]


def test_a_past_handover_shows_the_depths_of_its_end(night, viewer):
    depths.record()
    end = timezone.now()
    engine.work(engine.request("skip", filter={"source": "hooks"}))
    depths.record()
    told = sections(viewer, f"?end={end:%Y-%m-%dT%H:%M:%S.%f}")
    assert "7 entries waiting" in told["head"]
    assert "`hooks` held 7 entries" in told["What remained at its end"]
    assert "7 waiting: `" in told["What remained at its end"]
    assert "none waiting" not in told["Causes"]
    assert "0 entries waiting" in sections(viewer)["head"]


def test_old_depths_are_kept_by_the_hour_and_then_removed(db):
    hour = timezone.now().replace(minute=0)
    times = [hour - timedelta(days=days, minutes=minutes) for days in (100, 10, 1) for minutes in (30, 20)]
    DepthRecord.objects.bulk_create(DepthRecord(at=at, sources=[], groups=[]) for at in times)
    depths.remove_expired()
    assert list(DepthRecord.objects.order_by("at").values_list("at", flat=True)) == times[3:]


def test_a_cause_is_put_under_each_source_in_which_it_failed(night, viewer, http_service):
    engine.connect(http_service.url, name="refunds")
    engine.push(*({"source": "refunds", "body": f"refund {number}", "error": NULL} for number in range(9)))
    assert "In source `refunds` (9), source `hooks` (7), from" in sections(viewer)["Causes"]


def test_a_two_hour_silence_reads_two_hours(night, api, viewer):
    api("POST", "silences", {"condition": "age", "reason": "Known", "minutes": 120}, role="operator")
    assert ", in 2 h: " in sections(viewer)["Silences that will expire"]


@pytest.mark.parametrize(
    "query", ["hours=0", "start=soon", "start=2020-01-02&end=2020-01-01", "end=0001-01-01"]
)
def test_a_bad_period_is_refused_beside_the_form(viewer, query):
    response = viewer.get(f"/handover/?{query}")
    assert (response.status_code, 'role="alert"' in response.text) == (422, True)


def test_long_lists_say_what_they_leave_out_and_trouble_is_told_without_depth(
    night, viewer, http_service, monkeypatch
):
    for name in ("paused", "idle"):
        engine.connect(http_service.url, name=name)
    Source.objects.filter(name="paused").update(paused=True)
    assert [name in sections(viewer)["What remains"] for name in ("`paused`", "`idle`")] == [True, False]
    monkeypatch.setattr(shift, "MOST_GROUPS", 1)
    monkeypatch.setattr(outstanding, "MOST_ALIKE", 1)
    told = sections(viewer)
    assert "And 1 more failures, of other causes" in told["Causes"]
    assert "holds 7 entries" in told["What remains"] and "And 1 more sources" in told["What remains"]


def test_a_watched_queue_that_holds_messages_is_handed_over(viewer, http_service):
    engine.connect(http_service.url, name="orders")
    Source.objects.update(mode="watch")
    QueueCount.objects.update(depth=43, remaining=40)
    assert "the broker holds 43 messages, of which 3 new" in sections(viewer)["What remains"]


@given(st.text("`\\[]()<>!*_#-|&{}@:/ \n\rab1.", min_size=1).filter(str.strip))
@example("```\n# title")
@example("<!channel> @all https://example.com ![](x)")
def test_users_text_stays_text_in_markdown(text):
    line, now = Line(say("{}", text)).add("Why: {}, {}", text, text), timezone.now()
    tokens = MarkdownIt().parse(Report(now, now, say("Summary."), [Section("Title", [line], "")]).markdown)
    inline = [child for token in tokens for child in token.children or ()]
    assert [child.content for child in inline if child.type != "text"] == [" ".join(text.split())] * 3


def test_unfinished_actions_and_notes_on_groups_are_told(night, api, viewer):
    group = Group.objects.get(error_class="programmer")
    groups.add_note(engine.ADMIN, group.pk, "Waiting for the fix")
    action = engine.request("requeue", filter={"group": group.pk})
    api("POST", f"actions/{action.pk}/pause")
    told = sections(viewer)
    assert "**paused**" in told["What remains"]
    assert "Outcome: 7 waiting." in told["What remains"]
    assert f"Concerning `{group.title}`\n  - Why: `Waiting for the fix`" in told["Who did what"]


def test_a_past_handover_does_not_take_todays_depth_from_an_open_incident(night, viewer):
    end = timezone.now()
    engine.push(*({"body": f"later {number}", "error": NULL} for number in range(70)))
    evaluation.run()
    assert "77 entries" in sections(viewer)["What fired"]
    assert "77 entries" not in "".join(sections(viewer, f"?end={end:%Y-%m-%dT%H:%M:%S.%f}").values())


def test_an_incident_that_has_ended_is_told_by_what_was_its_largest_cause(night, viewer):
    engine.push({"body": "stray", "error": {"type": "StrayError", "message": "left over"}})
    evaluation.run()
    for selection in ({"class": "programmer"}, {"source": "hooks"}):
        engine.work(engine.request("skip", filter=selection))
        evaluation.run()
    for minutes in (10, 20):
        evaluation.run(timedelta(minutes=minutes))
    told = sections(viewer)["What fired"]
    assert "**resolved**" in told and "currency is null" in told and "StrayError" not in told


def test_a_list_that_is_cut_keeps_the_most_severe_and_largest_incidents(viewer, monkeypatch):
    for summary, severity, peak in [
        ("oldest", "warning", 900),
        ("small", "critical", 1),
        ("large", "critical", 50),
    ]:
        Incident.objects.create(summary=summary, severity=severity, peak=peak)
    monkeypatch.setattr(descriptions, "MOST_ALIKE", 1)
    told = sections(viewer)["What fired"]
    assert "`large`" in told and "And 2 more incidents" in told
