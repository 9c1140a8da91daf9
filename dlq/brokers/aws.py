"""The settings of a login to AWS, direct or by assuming a role, and IAM policies. For SQS and for MSK."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dlq.brokers import network
from dlq.brokers.base import BrokerError
from dlq.wire.options import Option

ROLE_ARN = Option(
    "role_arn",
    "Role to assume",
    "Such as arn:aws:iam::123456789012:role/dlq-triage. It is assumed with the keys in the URL, or as this server.",
    locates=True,  # A queue's name means one in the role's account.
)
EXTERNAL_ID = Option("external_id", "External id", "If the role's trust policy asks for one.", secret=True)
STS_ENDPOINT = Option(
    "sts_endpoint_url", "STS endpoint", "For a VPC endpoint or an emulator. Default: the region's."
)
OPTIONS = (ROLE_ARN, EXTERNAL_ID, STS_ENDPOINT)
REGION = r"[a-z]{2,4}(?:-[a-z]+)+-[0-9]+"
_ROLE = re.compile(r"arn:aws[a-z-]*:iam::(\d{12}):role/[!-~]{1,576}")
_EXTERNAL_ID = re.compile(r"[\w+=,.@:/-]{2,1224}", re.ASCII)


class Login(NamedTuple):
    """Keys, or else this server's own credentials; and the role to assume with them, if any."""

    region: str
    key_id: str | None
    secret: str | None
    role_arn: str
    external_id: str
    sts_endpoint: str

    @property
    def account(self) -> str:
        """The role's account, or empty without a role."""
        return self.role_arn and self.role_arn.split(":")[4]

    @property
    def principal(self) -> str:
        return self.role_arn or "the IAM user or role that this connection logs in as"


def login(region: str, key_id: str | None, secret: str | None, options: Mapping[str, str]) -> Login:
    role, external_id = (options.get(option.name, "").strip() for option in (ROLE_ARN, EXTERNAL_ID))
    if role and not _ROLE.fullmatch(role):
        raise BrokerError(
            "The role should look like arn:aws:iam::123456789012:role/dlq-triage.", ROLE_ARN.name
        )
    if external_id and not role:
        raise BrokerError("An external id is used only with a role. Give the role's ARN too.", ROLE_ARN.name)
    if external_id and not _EXTERNAL_ID.fullmatch(external_id):
        raise BrokerError(
            "An external id has 2 to 1,224 letters, digits and + = , . @ : / _ -", EXTERNAL_ID.name
        )
    return Login(region, key_id, secret, role, external_id, network.web_url(STS_ENDPOINT, options))


def arn(service: str, region: str, account: str, resource: str) -> str:
    partition = (
        "aws-cn" if region.startswith("cn-") else "aws-us-gov" if region.startswith("us-gov-") else "aws"
    )
    return f"arn:{partition}:{service}:{region}:{account}:{resource}"


def literal(name: str) -> str:
    """Escape the characters that a policy would read as wildcards or variables."""
    return re.sub(r"[*?$]", lambda special: f"${{{special[0]}}}", name)


def policy(allowed: Iterable[tuple[str, str]]) -> str:
    """Return the IAM policy that allows each action on its resource."""
    actions: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for action, resource in allowed:
        actions[resource][action] = None
    statements = [
        {"Effect": "Allow", "Action": list(each), "Resource": name} for name, each in actions.items()
    ]
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, indent=2)
