from triage.celery import app
from triage.models import Heartbeat
from triage.processes import surviving


@app.task  # type: ignore[untyped-decorator]
def beat() -> None:
    with surviving("worker heartbeat"):
        Heartbeat.beat("worker")
