"""What each class means, and what to do about it."""

from msgspec import Struct

from triage.diagnosis.types import ErrorClass


class Advice(Struct, frozen=True):
    summary: str
    response: str
    requeue_warning: str


ADVICE: dict[ErrorClass, Advice] = {
    ErrorClass.PROGRAMMER: Advice(
        "A bug in the consumer, such as a null dereference or a broken invariant.",
        "Check the latest deploy, then fix it or roll it back. Requeue once the fix is out.",
        "These failed on a bug. They will fail again unless the fix is already running.",
    ),
    ErrorClass.VALIDATION: Advice(
        "The message was read, but a field is missing, malformed or of the wrong type.",
        "Tell the sender what is wrong. Edit and requeue the message, or skip it.",
        "These have a bad or missing field. They will fail again unless they are edited or the check has changed.",
    ),
    ErrorClass.DOMAIN: Advice(
        "A business rule said no, such as insufficient funds. The consumer works as it should.",
        "Pass the answer to whoever owns the process, then skip with a reason.",
        "A business rule refused these. Requeue only if the facts behind the refusal have changed.",
    ),
    ErrorClass.AUTH: Advice(
        "Credentials were missing, expired or not allowed to do this.",
        "Renew the credentials or grant the permission, then requeue.",
        "These were denied access. They will fail again until the credentials or permissions are fixed.",
    ),
    ErrorClass.TRANSIENT: Advice(
        "A temporary fault, such as a time-out, a refused connection or a deadlock.",
        "Check that the dependency has recovered, then requeue.",
        "",
    ),
    ErrorClass.RESOURCE: Advice(
        "Something ran out: memory, disk, connections, a quota or room in a queue.",
        "Shed load or add capacity, then requeue slowly.",
        "These failed for lack of capacity. Set a rate, or the requeue may exhaust it again.",
    ),
    ErrorClass.POISON: Advice(
        "The consumer cannot read or survive this message, however often it is tried.",
        "Look at the body. Fix the message or the consumer and requeue, or skip it.",
        "These could not be processed at all. Sent unchanged to the same consumer, they will come back.",
    ),
    ErrorClass.CONTRACT: Advice(
        "The two sides disagree about a schema, an enum or an API.",
        "Stop the flow, pin the last version that worked, and escalate to the owner of the change.",
        "These broke a contract. They will fail again until both sides agree on it.",
    ),
    ErrorClass.UNKNOWN: Advice(
        "No rule recognises this failure.",
        "Read the error and the consumer's logs. Record the root cause and a class, and save them as a rule.",
        "The cause is not known, so these may fail again or repeat work that was partly done.",
    ),
}
