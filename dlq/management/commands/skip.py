from dlq.management.acting import ActionCommand
from dlq.models import Kind


class Command(ActionCommand):
    help = "Set entries aside, with a reason. They can be reopened."
    kind = Kind.SKIP
