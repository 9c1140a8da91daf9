"""The root cause of an error, and the fingerprint that groups it."""

import re
from hashlib import blake2b

from triage.diagnosis.types import Error, Root

VERSION = 1


def root_of(error: Error) -> Root:
    root = error.causes[-1] if error.causes else error
    message = root.message or error.stack.partition("\n")[0]
    key = error.stated_fingerprint or (root.type, re.sub(r"\d+", "0", message), error.stated_class, error.code)
    return Root(blake2b(ascii(key).encode(), digest_size=12).hexdigest(), root.type, message)
