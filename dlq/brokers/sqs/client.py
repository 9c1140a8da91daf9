"""Calling SQS, with its errors in plain words."""

import re
import threading
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from botocore import exceptions
from botocore.config import Config

from dlq.brokers import aws, aws_credentials
from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from triage.core import wording

BATCH = 10  # the most messages that one call takes
PARALLEL_CALLS = 10
LONGEST_POLL = 5
_URL = re.compile(rf"(?:([^:@]+):(.+)@)?({aws.REGION}|elasticmq)/?")
# A queue's name, alone or at the end of its ARN or URL.
_QUEUE = re.compile(
    r"(?:arn:[\w-]+:sqs:([\w-]+):(\d+):|https?://[^/]+/(?:queue/|(\d+)/))?([\w-]{1,80}(?:\.fifo)?)", re.ASCII
)
_MISSING = ("AWS.SimpleQueueService.NonExistentQueue", "QueueDoesNotExist")
_BAD_CREDENTIALS = (
    "InvalidClientTokenId",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
    "ExpiredToken",
)
# Not ProxyConnectionError, which is also raised when a proxy hangs up after it has taken the request.
_NEVER_LEFT = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError)


class UncertainError(BrokerError):
    """The call failed, but SQS may have carried it out."""


class NotAllowed(BrokerError):
    """IAM denied the call."""


class Client:
    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        match = _URL.fullmatch(url.partition("://")[2])
        if not match:
            raise BrokerError("The URL must look like sqs://eu-west-1, or sqs://KEY_ID:SECRET@eu-west-1.")
        self.key_id, secret = (part and unquote(part) for part in match.group(1, 2))
        self.region = match[3]
        self.login = aws.login(self.region, self.key_id, secret, options)
        # A redrive policy stays within one account, which need not be that of our credentials.
        self.account = _account(_QUEUE.fullmatch(queue))
        self.endpoint = options.get("endpoint_url", "").strip() or None
        if self.endpoint and not re.fullmatch(r"https?://[^\s@]+", self.endpoint):
            raise BrokerError("The endpoint must be an http:// or https:// URL.", "endpoint_url")
        self._this_thread = threading.local()

    @cached_property
    def api(self) -> Any:
        config = Config(
            connect_timeout=CONNECT_SECONDS,
            read_timeout=CONNECT_SECONDS + LONGEST_POLL,
            # A retried send could deliver twice. Everything else is retried by our callers.
            retries={"total_max_attempts": 1, "mode": "standard"},
            max_pool_connections=PARALLEL_CALLS,
            parameter_validation=False,
        )
        try:
            api = aws_credentials.session_of(self.login).create_client(
                "sqs", self.region, endpoint_url=self.endpoint, config=config
            )
        except ValueError:
            raise BrokerError("The endpoint is not a valid URL.", "endpoint_url") from None
        api.meta.events.register("before-send.sqs", self._note_signed)
        return api

    def _note_signed(self, **event: Any) -> None:
        self._this_thread.signed = True

    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """Call SQS, or raise `BrokerError`. Any list or map may be missing from the answer when it is empty."""
        queue = arguments.get("QueueName") or arguments.get("QueueUrl", "").rpartition("/")[2]
        self._this_thread.signed = False
        try:
            answer: dict[str, Any] = getattr(self.api, operation)(**arguments)
        except BrokerError:
            raise
        except Exception as failure:
            # Signing may refresh the credentials, and STS's errors then look just like those of SQS.
            if not self._this_thread.signed:
                raise _without_credentials(failure) from None
            if not isinstance(failure, exceptions.ClientError | exceptions.BotoCoreError):
                raise
            error = self._explain(failure, queue)
            raise error if _certainly_not_done(failure) else UncertainError(str(error), error.field) from None
        return answer

    def queue_url(self, queue: str) -> str:
        match = _QUEUE.fullmatch(queue)
        if not match:
            raise BrokerError(
                f"{queue} is not a valid queue name. Give the name, URL or ARN of an SQS queue.", "queue"
            )
        if match[1] not in (None, self.region):
            raise BrokerError(f"The queue {queue} is not in this source's region, {self.region}.", "queue")
        owner = {"QueueOwnerAWSAccountId": account} if (account := _account(match) or self.account) else {}
        return str(self.call("get_queue_url", QueueName=match[4], **owner)["QueueUrl"])

    def attributes(self, queue_url: str) -> dict[str, str]:
        answer = self.call("get_queue_attributes", QueueUrl=queue_url, AttributeNames=["All"])
        return dict(answer.get("Attributes", {}))

    def _explain(self, failure: Exception, queue: str) -> BrokerError:
        if isinstance(failure, exceptions.ConnectionError | exceptions.HTTPClientError):
            return BrokerError(
                f"SQS in {self.region} did not answer. Check the network, the region and any endpoint."
            )
        if not isinstance(failure, exceptions.ClientError):
            return BrokerError(
                f"The request to SQS could not be made ({wording.of_exception(failure)}). Check the "
                "connection's settings and this server's AWS configuration."
            )
        error = failure.response.get("Error", {})
        code = error.get("Code", "")
        if code in _MISSING:
            return BrokerError(
                f"There is no queue named {queue} in {self.region}, or these credentials may not see it.",
                "queue",
            )
        if code in _BAD_CREDENTIALS:
            return BrokerError(
                f"AWS refused the credentials ({code}). Check that the keys are right and still valid."
            )
        if code.startswith("AccessDenied"):
            permission = f"sqs:{failure.operation_name.removesuffix('Batch')}"
            return NotAllowed(
                f"The credentials lack the permission {permission} {queue and f'on {queue}'}.", "queue"
            )
        return BrokerError(f"SQS answered {code}: {error.get('Message', '')}")


def _without_credentials(failure: Exception) -> BrokerError:
    if isinstance(failure, exceptions.NoCredentialsError):
        return BrokerError(
            "No AWS credentials were found. Give this server a role or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or use sqs://KEY_ID:SECRET@REGION."
        )
    said = aws_credentials.why_no_credentials(failure)
    return BrokerError(f"SQS was not called, because no AWS credentials could be obtained. {said}")


def _certainly_not_done(failure: Any) -> bool:
    if isinstance(failure, exceptions.ClientError):
        return bool(failure.response["ResponseMetadata"]["HTTPStatusCode"] < 500)
    return isinstance(failure, _NEVER_LEFT)


def _account(queue: re.Match[str] | None) -> str | None:
    return queue[2] or queue[3] if queue else None


def is_fifo(queue: str) -> bool:
    return queue.endswith(".fifo")


def count(attributes: Mapping[str, str], which: str = "") -> int:
    """Count a queue's messages. `which` is "" for the waiting messages, "NotVisible" or "Delayed"."""
    return int(attributes.get(f"ApproximateNumberOfMessages{which}", 0))
