"""The one HTTP request that transports make."""

from collections.abc import Mapping

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from triage.alerts.transports.base import TIMEOUT_SECONDS, Failure

LONGEST_WAIT_SECONDS = 3_600
# These may be about the one notice, which must not hold up the rest. Any other refusal can pass by itself.
_FINAL = (400, 413, 422)


def post(url: str, body: bytes, headers: Mapping[str, str] = {}) -> None:
    """Follows no redirect and reads no answer: either could carry a credential or a page somewhere else."""
    headers = {"Content-Type": "application/json", "User-Agent": "dlq-triage", **headers}
    try:
        answer = requests.post(
            url, body, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        )
    except requests.Timeout:
        raise Failure(f"It did not answer within {TIMEOUT_SECONDS} s.") from None
    except requests.exceptions.SSLError:
        raise Failure("TLS failed. Check its certificate, and that this port speaks TLS.") from None
    except requests.RequestException:
        raise Failure("It cannot be reached. Check the host and port, and that it is up.") from None
    answer.close()
    if not 200 <= answer.status_code < 300:
        wait = _seconds(answer.headers.get("Retry-After", "0"))
        raise Failure(
            f"It answered HTTP {answer.status_code}.", final=answer.status_code in _FINAL, retry_after=wait
        )


def _seconds(retry_after: str) -> float:
    try:
        return min(Retry().parse_retry_after(retry_after), LONGEST_WAIT_SECONDS)
    except (InvalidHeader, ValueError, OverflowError):
        return 0
