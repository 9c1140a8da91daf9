"""The tests never reach a developer's own data."""

import os
import subprocess
import sys
from pathlib import Path

from django.conf import settings

from triage.stack import locate


def test_settings_point_at_the_folder_of_this_process():
    assert locate.data_dir().name.startswith("triage-test-")
    assert locate.embedded_redis_url(locate.data_dir()) == settings.REDIS_URL


def test_settings_that_were_loaded_too_early_stop_the_run(tmp_path):
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "triage.settings", "TRIAGE_DATA_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "--collect-only", __file__]
    done = subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 4
    assert "Unset DJANGO_SETTINGS_MODULE" in done.stderr
