"""What the tests of retrying jobs in place share."""

from django.utils import timezone

from dlq.actions.models import Attempt
from dlq.collecting.deliveries import Deliveries
from dlq.entries.models import Entry
from dlq.sources import services
from dlq.sources import settings as source_settings
from tests.dlq.engine import ADMIN, request, work


class Shop:
    """A source whose collector and worker take their turns when the test says."""

    def __init__(self, rig, **settings):
        self.rig = rig
        self.source = services.save(ADMIN, source_settings.parse(rig.source(watch_seconds=0, **settings)))
        self.receiver, self.deliveries = self.source.broker.receiver(), Deliveries(self.source)

    def collect(self):
        """Return the state of each entry afterwards, with why its job is gone."""
        while (batch := self.receiver.fetch(100, 0)) or self.receiver.departures():
            self.deliveries.store(batch, timezone.now())
            self.receiver.acknowledge(batch)
            self.deliveries.note(self.receiver.departures())
            self.receiver.forget(self.receiver.departures())
        return self.states()

    def states(self):
        return [f"{entry.state} {entry.gone}".strip() for entry in Entry.objects.order_by("pk")]

    def ask(self, kind="requeue", **settings):
        chosen = {} if "ids" in settings else {"filter": {"source": "orders"}}
        return request(kind, ramp=False, **chosen, **settings)

    def act(self, kind="requeue", **settings):
        return work(self.ask(kind, **settings))

    def ran(self, fail=False):
        return [data for data, _ in self.rig.work(100, fail)]


def last_reason():
    return Attempt.objects.latest("started_at").reason
