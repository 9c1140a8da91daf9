import subprocess
import sys
from importlib import metadata


def test_help_lists_the_products_commands_and_not_the_frameworks():
    shown = subprocess.run([sys.executable, "-m", "triage.cli"], capture_output=True, text=True, check=True)
    names = {line.split()[0] for line in shown.stdout.splitlines()[2:]}
    assert {"up", "requeue", "runbooks", "admin", "migrate"} <= names
    assert "flush" not in names


def test_the_version_is_ours_and_not_djangos():
    shown = subprocess.check_output([sys.executable, "-m", "triage.cli", "--version"], text=True)
    assert shown == f"{metadata.version('dlq-triage')}\n"
