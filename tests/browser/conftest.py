import pytest

BUG = {
    "type": "java.lang.NullPointerException",
    "message": "currency is null",
    "stack": "java.lang.NullPointerException: currency is null\n"
    "\tat shop.Pricing.convert(Pricing.java:42)\n\tat java.base/java.lang.Thread.run(Thread.java:833)",
}


@pytest.fixture
def fail():
    """`fail(desk, 3)` pushes three entries with one cause, which no other source has."""

    def push(desk, count):
        error = {**BUG, "fingerprint": desk.name}
        desk.push([{"body": {"order": {"id": n, "currency": None}}, "error": error} for n in range(count)])

    return push
