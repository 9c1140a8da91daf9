from tests.faults.furnished import only_our_service, rows  # noqa: F401
