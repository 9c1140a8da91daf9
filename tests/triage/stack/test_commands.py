import json
import secrets

import pytest

from triage.stack import StackError, programs


@pytest.fixture
def homeless(make_stack):
    """Commands that have no database and nowhere to write."""
    stack = make_stack({"HOME": "/dev/null", "XDG_DATA_HOME": ""}, start=False)
    del stack.env["TRIAGE_DATA_DIR"]
    return stack


def test_help_needs_no_home(homeless):
    assert "restore" in homeless.run("--help").stdout


def test_classify_needs_no_home(homeless):
    answer = homeless.run("classify", input='{"type": "java.lang.NullPointerException"}\n').stdout
    assert json.loads(answer)["class"] == "programmer"


def test_a_command_with_no_database_says_how_to_find_one(make_stack):
    failed = make_stack(start=False).run("token", "ci", check=False)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.startswith("triage: The database is not available. Start `triage up`")


def test_the_deployment_checks_are_clean_behind_https(make_stack):
    production = {"TRIAGE_BASE_URL": "https://triage.example.com", "TRIAGE_SECRET_KEY": secrets.token_hex(32)}
    checked = make_stack(production, start=False).run("check", "--deploy", "--fail-level", "WARNING")
    assert "no issues" in checked.stdout


def test_a_new_key_is_not_accepted_for_a_folder_with_no_database(make_stack):
    stack = make_stack(start=False)
    assert "There is no database in" in stack.run("doctor", "--accept-new-key", check=False).stderr
    assert not (stack.data / "postgres").exists()


def test_demo_takes_the_options_of_up(homeless):
    assert "--port" in homeless.run("demo", "--help").stdout


def test_a_cache_that_cannot_be_written_is_named(monkeypatch):
    monkeypatch.setenv("TRIAGE_CACHE_DIR", "/dev/null/cache")
    with pytest.raises(StackError, match="Set TRIAGE_CACHE_DIR"):
        programs.install("redis", ["redis-server"])
