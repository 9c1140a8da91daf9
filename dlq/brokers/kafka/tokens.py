"""Logging in to Kafka with tokens: from an OpenID Connect provider, or signed for Amazon MSK."""

import re
from collections.abc import Mapping
from typing import Any

from dlq.brokers import aws, network
from dlq.brokers.base import BrokerError
from dlq.wire.options import Option
from triage.core import plugins

OIDC, MSK_IAM = "OAUTHBEARER", "AWS_MSK_IAM"
TOKEN_URL = Option(
    "oauth_token_url",
    "OAuth token URL",
    f"For {OIDC}. The user and password in the URL are then the client id and the client secret.",
)
SCOPE = Option("oauth_scope", "OAuth scope", "If the provider needs one.")
EXTENSIONS = Option(
    "oauth_extensions", "OAuth extensions", "Such as logicalCluster=lkc-1,identityPoolId=pool-1."
)
REGION = Option("aws_region", "AWS region", f"For {MSK_IAM}. By default, the one in the brokers' host names.")
OPTIONS = {OIDC: (TOKEN_URL, SCOPE, EXTENSIONS), MSK_IAM: (REGION, *aws.OPTIONS)}
_REGION_IN_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_EXTENSION_LIST = re.compile(r"[A-Za-z]+=[!-+\--~]+(,[A-Za-z]+=[!-+\--~]+)*")


def refuse_unused(mechanism: str, chosen: Mapping[str, str]) -> None:
    """Refuse another mechanism's options: a client secret must not go to the broker as a password."""
    for other, options in OPTIONS.items():
        for option in options:
            if other != mechanism and chosen[option.name]:
                raise BrokerError(
                    f"{option.label} is used only with the SASL mechanism {other}.", "sasl_mechanism"
                )


def oidc(client_id: str, secret: str, chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the settings with which librdkafka fetches a token, and another before that expires."""
    if not (client_id and secret):
        raise BrokerError("OAuth needs the client's id and secret: kafka://CLIENT_ID:SECRET@host:port.")
    if not (url := network.web_url(TOKEN_URL, chosen)):
        raise BrokerError(f"{OIDC} needs the provider's token URL.", TOKEN_URL.name)
    extensions = chosen[EXTENSIONS.name].replace(" ", "")
    if extensions and not _EXTENSION_LIST.fullmatch(extensions):
        raise BrokerError("Write the extensions as name=value, separated by commas.", EXTENSIONS.name)
    settings = {
        "sasl.mechanism": OIDC,
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.client.id": client_id,
        "sasl.oauthbearer.client.secret": secret,
        "sasl.oauthbearer.token.endpoint.url": url,
        "sasl.oauthbearer.scope": chosen[SCOPE.name],
        "sasl.oauthbearer.extensions": extensions,
        # The provider's certificate may be signed by the brokers' private CA, or by a public one.
        "https.ca.pem": chosen["ca_certificate"]
        and f"{chosen['ca_certificate']}\n{network.public_authorities()}",
    }
    return {name: value for name, value in settings.items() if value}


class MskSigner:
    """Signs tokens with AWS's own library."""

    def __init__(self, addresses: str, key_id: str, secret: str, chosen: Mapping[str, str]) -> None:
        in_host = _REGION_IN_HOST.search(addresses.lower())
        self.region = chosen[REGION.name] or (in_host[1] if in_host else "")
        if not re.fullmatch(aws.REGION, self.region):
            raise BrokerError("Give the cluster's AWS region, such as eu-west-1.", REGION.name)
        self.login = aws.login(self.region, key_id or None, secret or None, chosen)

    def token(self, *unused: Any) -> tuple[str, float]:
        """Return a token, and when it expires in seconds since the epoch."""
        from dlq.brokers import aws_credentials

        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            install = f"MSK IAM needs AWS's signer. {plugins.install_advice('msk')}"
            raise BrokerError(install, "sasl_mechanism") from None
        try:
            token, milliseconds = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
                self.region, aws_credentials.Provider(self.login, frozen=True)
            )
        except aws_credentials.FAILURES as failure:
            raise BrokerError(
                f"No AWS credentials could be obtained. {aws_credentials.why_no_credentials(failure)}"
            ) from None
        return token, milliseconds / 1000
