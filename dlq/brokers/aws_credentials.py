"""Obtaining a login's credentials from AWS. It is apart from `aws.py` since botocore takes 10 MB in each process."""

from functools import lru_cache, partial
from typing import Any

from botocore import credentials, exceptions, loaders, session
from botocore.config import Config

from dlq.brokers.aws import Login
from dlq.brokers.base import CONNECT_SECONDS

FAILURES = (exceptions.BotoCoreError, exceptions.ClientError)
_STS = Config(
    connect_timeout=CONNECT_SECONDS, read_timeout=CONNECT_SECONDS, retries={"total_max_attempts": 1}
)
# Shared, because reading a service's description takes most of the time of making a client.
_LOADER = loaders.create_loader()


class Provider(credentials.CredentialProvider):  # type: ignore[misc]
    """Hands a login's credentials to AWS's libraries: `frozen` for one that reads key and secret apart."""

    def __init__(self, login: Login, frozen: bool = False) -> None:
        self._login, self._frozen = login, frozen

    def load(self) -> Any:
        found = _credentials(self._login)
        return found.get_frozen_credentials() if self._frozen else found


def session_of(login: Login) -> Any:
    """Return a botocore session whose clients use this login."""
    made = _session(login.key_id, None if login.role_arn else login.secret)
    if login.role_arn:
        made.register_component("credential_provider", credentials.CredentialResolver([Provider(login)]))
    return made


def why_no_credentials(failure: Exception) -> str:
    if isinstance(failure, exceptions.ClientError):
        error = failure.response.get("Error", {})
        refused = failure.operation_name == "AssumeRole" and error.get("Code") == "AccessDenied"
        advice = " Check the role's trust policy and the external id." * refused
        return (
            f"{failure.operation_name} answered {error.get('Code', '')}: {error.get('Message', '')}{advice}"
        )
    return str(failure)


def _session(key_id: str | None, secret: str | None) -> Any:
    made = session.Session()
    made.register_component("data_loader", _LOADER)
    if secret:
        made.set_credentials(key_id, secret)
    return made


@lru_cache(maxsize=1024)
def _credentials(login: Login) -> Any:
    """Return credentials that renew themselves before they expire. A process's sources share them."""
    own = _session(login.key_id, login.secret)
    if (found := own.get_credentials()) is None:
        raise exceptions.NoCredentialsError
    if not login.role_arn:
        return found
    sts = partial(
        own.create_client, region_name=login.region, endpoint_url=login.sts_endpoint or None, config=_STS
    )
    arguments = {"RoleSessionName": "dlq-triage"} | (
        {"ExternalId": login.external_id} if login.external_id else {}
    )
    fetcher = credentials.AssumeRoleCredentialFetcher(sts, found, login.role_arn, arguments)
    return credentials.DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")
