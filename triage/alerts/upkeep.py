"""Resending to those that forget, and removing what is old."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from runbooks.models import Tick
from triage.alerts import history, notices, outbox
from triage.alerts.models import Alert, Channel, Notification, Received, Silence
from triage.alerts.transports import TRANSPORTS
from triage.alerts.transports.base import Reason

ALERTS_KEPT = timedelta(days=90)
NOTIFICATIONS_KEPT = timedelta(days=30)
GIVE_UP_AFTER = timedelta(days=1)
BATCH = 500


@transaction.atomic
def resend() -> None:
    forgetful = [kind for kind, transport in TRANSPORTS.items() if Reason.RESEND in transport.reasons]
    if Channel.objects.filter(kind__in=forgetful).exists():
        history.lock()
        paged = Alert.objects.filter(paged__gt=0, silence=None)
        outbox.follow_up(notices.write([(alert, Reason.RESEND) for alert in paged]))


@transaction.atomic
def remove_expired() -> bool:
    """Remove one batch, and say whether there is more. An unresolved alert keeps everything."""
    now = timezone.now()
    Notification.objects.filter(
        state=Notification.State.PENDING, alert__resolved_at__lt=now - GIVE_UP_AFTER
    ).update(state=Notification.State.FAILED, finished_at=now)
    over = Q(alert=None) | Q(alert__resolved_at__lt=now - NOTIFICATIONS_KEPT)
    old = Notification.objects.filter(over, created_at__lt=now - NOTIFICATIONS_KEPT).values("pk")[:BATCH]
    removed, _ = Notification.objects.filter(pk__in=old).delete()
    ids = list(Alert.objects.filter(resolved_at__lt=now - ALERTS_KEPT).values_list("pk", flat=True)[:BATCH])
    Tick.objects.filter(alert__in=ids).delete()
    Alert.objects.filter(pk__in=ids).delete()
    Silence.objects.filter(until__lt=now - ALERTS_KEPT).delete()
    Received.objects.filter(heard_at__lt=now - NOTIFICATIONS_KEPT).delete()
    return BATCH in (removed, len(ids))
