from dlq.management.acting import ActionCommand
from dlq.models import Kind


class Command(ActionCommand):
    help = "Add a note to entries."
    kind = Kind.ANNOTATE
