"""Runs the commands of docs/tutorial.md in one shell, on a real RabbitMQ, and compares what they print.

In its `console` blocks, each line that is shown must be printed, with … for any text. Times and ids are the reader's
own. The long test also runs `make up` and the steps in the browser. A RabbitMQ of our own stands in for `docker run`.
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.servers.browser import PASSWORD

ROOT = Path(__file__).parents[2]
END = "-- the command has ended --"
# A reader takes some seconds between two steps. These commands change nothing, so they can be repeated instead.
ONLY_READS = re.compile(r"^dlq incidents|--dry-run")
PATIENCE_SECONDS = 90


def steps(first, last):
    """Return each command of these numbered sections, with the lines that the page shows for it."""
    sections = (ROOT / "docs/tutorial.md").read_text().split("\n## ")[first : last + 1]
    blocks = re.findall(r"```console\n(.*?)```", "".join(sections), re.DOTALL)
    sessions = re.split(r"^\$ ", "".join(blocks).replace("\\\n", ""), flags=re.MULTILINE)[1:]
    return [(command, shown) for command, *shown in map(str.splitlines, sessions)]


def pattern(line):
    text = re.sub(r"\d{4}-\d\d-\d\d \S+|^\d+(?=  )|(?<=[Aa]ction )\d+", "…", line.strip())
    return re.compile(".*".join(re.escape(" ".join(part.split())) for part in text.split("…")))


def missing(shown, printed):
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    return [line for line in shown if not any(map(pattern(line).fullmatch, lines))]


@contextmanager
def terminal(stack, rabbitmq_server):
    """Give a function that runs a command and returns what it printed."""
    environment = stack.env | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "AMQP_URL": rabbitmq_server.url,
        "TRIAGE_URL": stack.url,
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["bash"], cwd=ROOT, env=environment, text=True, process_group=0, **pipes) as bash:

        def run(command):
            print(f"{{ {command}\n}} </dev/null; echo '{END}'", file=bash.stdin, flush=True)
            lines = []
            for line in bash.stdout:
                if line.strip() == END:
                    break
                lines.append(line)
            return "".join(lines)

        try:
            yield run
        finally:
            os.killpg(bash.pid, signal.SIGKILL)


def follow(shell, first, last):
    action = ""
    for command, shown in steps(first, last):
        command = re.sub(r"(?:(?<=--action )|(?<=cancel ))\d+", action, command)
        deadline = time.monotonic() + PATIENCE_SECONDS * bool(ONLY_READS.search(command))
        while missing(shown, printed := shell(command)) and time.monotonic() < deadline:
            time.sleep(2)
        assert missing(shown, printed) == [], f"$ {command}\n{printed}"
        assert shown or not printed, f"$ {command}\n{printed}"
        action = "".join(re.findall(r"^Action (\d+)", printed, re.MULTILINE)[-1:]) or action


def test_the_tutorials_commands_print_what_it_shows(stack, rabbitmq_server):
    with terminal(stack, rabbitmq_server) as shell:
        follow(shell, 1, 8)
    counts = stack.api("GET", "sources/tutorial").json()["counts"]
    stack.api("DELETE", "sources/tutorial")
    assert {state: count for state, count in counts.items() if count} == {"requeued": 60, "skipped": 3}


@pytest.mark.long
def test_the_whole_tutorial_from_make_up_to_ctrl_c(make_stack, rabbitmq_server, browser):
    stack = make_stack(start=False, program=("make", "-C", ROOT))
    stack.up = ["up", f"ARGS=--port {stack.port}"]
    stack.start()
    page = browser.new_page()
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(re.search(r"http\S+/setup/\S+", stack.log)[0])
    page.get_by_label("Username").fill("reader")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Create admin").click()

    def choose(*links):
        for name in links:
            page.get_by_role("link", name=name).first.click()

    with terminal(stack, rabbitmq_server) as shell:
        follow(shell, 1, 3)
        page.goto(stack.url)
        expect(page.locator("main")).to_contain_text(re.compile(r"60\s+TypeError.*\b3\s+JSON", re.DOTALL))
        page.locator("main").get_by_role("link", name="TypeError").click()
        for words in ("shop.py", "Latest entries", 'amount: "109"', 'email: "[masked]"'):
            expect(page.locator("main")).to_contain_text(words)
        follow(shell, 5, 7)
        choose("Incidents", "tutorial held")
        expect(page.locator("#timeline")).to_contain_text("Amounts were text")
        expect(page.get_by_role("link", name="Post-mortem draft")).to_be_visible()
        choose("Dead letters", "Sources", re.compile("^tutorial$"))
        page.get_by_role("button", name="Delete").click()
        expect(page).to_have_url(f"{stack.url}/sources/")
        follow(shell, 8, 8)
    os.killpg(stack.process.pid, signal.SIGINT)
    stack.process.wait(90)
    assert not stack.is_ready()
