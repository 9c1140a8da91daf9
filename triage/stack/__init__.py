"""Running the product: embedded PostgreSQL and Redis, the processes of `triage up`, and their health."""


class StackError(Exception):
    """Something that the operator must put right. Its text says what, and is shown without a traceback."""
