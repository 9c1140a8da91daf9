"""Checking Redis's ACL. A user may not read its own, so each command is tried with arguments that Redis refuses.

Redis checks the ACL before it looks at the arguments, and answers NOPERM if that is what failed.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dlq.brokers.base import BrokerError
from dlq.brokers.permissions import Permission, Permissions, Purpose, Unknown
from dlq.brokers.redis import sentinel, tasks
from dlq.brokers.redis.link import Link, NotAllowed, Rejected

# Each either only reads a little, or is invalid because of "bad". KEY stands for the key.
_TRIES = {
    "select": "SELECT bad",
    "info": "INFO server",
    "role": "ROLE",
    "scan": "SCAN bad",
    "type": "TYPE KEY",
    "xinfo": "XINFO GROUPS KEY",
    "xlen": "XLEN KEY",
    "xrange": "XRANGE KEY bad bad",
    "xrevrange": "XREVRANGE KEY bad bad",
    "xpending": "XPENDING KEY group bad bad bad",
    "xgroup|create": "XGROUP CREATE KEY group bad",
    "xgroup|setid": "XGROUP SETID KEY group bad",
    "xread": "XREAD COUNT bad STREAMS KEY 0",
    "xreadgroup": "XREADGROUP GROUP group consumer COUNT bad STREAMS KEY >",
    "xautoclaim": "XAUTOCLAIM KEY group consumer bad bad",
    "xack": "XACK KEY group bad",
    "xdel": "XDEL KEY bad",
    "xadd": "XADD KEY NOMKSTREAM bad field value",
    "llen": "LLEN KEY",
    "lindex": "LINDEX KEY bad",
    "lrange": "LRANGE KEY bad bad",
    "rpop": "RPOP KEY bad",
    "smembers": "SMEMBERS KEY",
    "hlen": "HLEN KEY",
    "time": "TIME",
    "exists": "EXISTS KEY",
    "hget": "HGET KEY field",
    "hgetall": "HGETALL KEY",
    "hmget": "HMGET KEY field",
    "scard": "SCARD KEY",
    "sismember": "SISMEMBER KEY member",
    "zadd": "ZADD KEY bad member",
    "zcard": "ZCARD KEY",
    "zcount": "ZCOUNT KEY bad bad",
    "zrange": "ZRANGE KEY bad bad",
    "zrangebyscore": "ZRANGEBYSCORE KEY bad bad",
    "zrem": "ZREM KEY dlq-triage-no-such-member",
    "zrevrange": "ZREVRANGE KEY bad bad",
    "zscore": "ZSCORE KEY member",
    "eval": "EVAL return 1 KEY",
}
# Other commands, such as LPUSH, have no harmless form. From Redis 7 on, a script can ask about them.
_ASK = "return redis.acl_check_cmd(unpack(ARGV)) and 1 or 0"
_VALUES = {"lpush": 1, "rpush": 1, "sadd": 1, "set": 1, "hdel": 1, "hset": 2}  # how many follow the key
_GLOB = re.compile(r"[\\*?\[\]]")
_ESCAPED = re.compile(r"\\(.)|\*")  # without these, a pattern is a key that it matches
_SPACE = re.compile(r"[\s\x00]")
_BINDINGS = "*_kombu.binding.*"


class RedisPermissions(Permissions):
    def __init__(self, link: Link, user: str, queue: str, options: Mapping[str, str]) -> None:
        self._link, self._user, self._queue = link, user or "default", queue
        self._deletes = options.get("collected") == "delete"
        self._sentinel = bool(options.get(sentinel.MASTER.name))

    def needed(self, destinations: Sequence[str]) -> list[Permission]:
        queue, kind = self._queue, self._kind()
        found = self._to_connect() + each_of("watch", "type", "key", queue)
        if kind != "list":
            found += each_of("watch", "xinfo xlen xrange xrevrange", "key", queue)
            found += each_of(
                "collect", "xgroup|create xreadgroup xautoclaim xack" + " xdel" * self._deletes, "key", queue
            )
            found += each_of("collect", "xgroup|setid", "key", queue, "reporting trimmed entries only once")
            found += each_of("collect", "xread", "key", queue, "waiting for entries without polling")
            for stream in destinations:
                found += each_of("requeue", "type xadd xinfo xpending xrange xrevrange", "key", stream)
            found += each_of("requeue", "xadd xpending", "key", queue, "giving entries back") * bool(
                destinations
            )
        if kind != "stream":
            found += each_of("watch", "llen lindex lrange", "key", queue) + each_of(
                "watch", "scan", "server", ""
            )
            found += each_of("watch", "smembers", "keys", _BINDINGS) + each_of(
                "collect", "eval rpop", "key", queue
            )
            found += self._to_send_tasks(destinations) if destinations else []
        return found

    def holds(self, permission: Permission) -> bool | Unknown:
        key = (
            _ESCAPED.sub(r"\1", permission.name.replace("[1-9]", "1"))
            if permission.kind == "keys"
            else permission.name
        )
        try:
            if words := _TRIES.get(permission.action):
                self._link.call(*(key if word == "KEY" else word for word in words.split()))
                return True
            values = ["value"] * _VALUES.get(permission.action, 0)
            return bool(
                self._link.call("EVAL", _ASK, 1, self._script_key(key), permission.action, key, *values)
            )
        except Rejected as error:
            if permission.action in _TRIES:
                return not isinstance(error, NotAllowed)
            return Unknown(
                "This can be checked only on Redis 7 or later, with the “eval” permission for this key."
            )

    def grant(self, permissions: Sequence[Permission]) -> str:
        """Put each key's commands in a selector of their own, so that they do not hold for the other keys."""
        commands: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for each in permissions:
            commands[each.name if each.kind == "keys" else pattern(each.name)][f"+{each.action}"] = None
        rules = list(commands.pop("", ()))
        rules += [f"(~{keys} {' '.join(allowed)})" for keys, allowed in commands.items()]
        return " ".join(["ACL SETUSER", *map(_quoted, [self._user, *rules])])

    def advice(self) -> str:
        return (
            "Enter this in redis-cli, on the master and on each replica, and save it with ACL SAVE or CONFIG REWRITE. "
            "It adds to the user's rules. Before Redis 7, leave out the quotes and parentheses."
        )

    def close(self) -> None:
        self._link.close()

    def _to_connect(self) -> list[Permission]:
        found = each_of("watch", "select", "server", "")
        found += each_of("watch", "info", "server", "", "recognising one server behind two addresses")
        role = each_of("watch", "role", "server", "", "making sure that Sentinel names a master")
        return found + role * self._sentinel

    def _script_key(self, key: str) -> str:
        """Return a key on which the user needs eval, for asking about this one."""
        return key

    def _kind(self) -> str:
        """Return "stream" or "list", or "" if we cannot tell, and must ask for what either would need."""
        try:
            kind = self._link.kind(self._queue)
            return "stream" if kind == "stream" else "list" if tasks.is_queue(self._link, self._queue) else ""
        except BrokerError:
            return ""

    def _to_send_tasks(self, destinations: Sequence[str]) -> list[Permission]:
        found = each_of(
            "requeue", "eval hlen hvals", "keys", "*unacked", "seeing tasks that workers have taken"
        )
        for queue in destinations:
            found += each_of("requeue", "type llen lpush eval", "key", queue)
            for separator in ("\x06\x16", ":"):
                priorities = f"{pattern(queue)}{separator}[1-9]"
                found += each_of("requeue", "llen lpush eval", "keys", priorities, "tasks with a priority")
        return found + each_of("requeue", "lpush", "key", self._queue, "giving entries back")


def each_of(purpose: Purpose, actions: str, kind: str, name: str, use: str = "") -> list[Permission]:
    """Return a permission for each of these commands. `kind` is "server", "key", or "keys" for a pattern."""
    return [Permission(purpose, action, kind, name, use) for action in actions.split()]


def pattern(key: str) -> str:
    """Return the ACL pattern of one key. A pattern cannot hold a space, so ? stands for it."""
    return _SPACE.sub("?", _GLOB.sub(lambda special: f"\\{special[0]}", key))


def _quoted(word: str) -> str:
    """Quote a word as redis-cli reads it."""
    if re.fullmatch(r"[\w+|.:@-]+", word):
        return word
    return re.sub(
        r"\\(?:u00(..)|.)",
        lambda escape: f"\\x{escape[1]}" if escape[1] else escape[0],
        json.dumps(word, ensure_ascii=False),
    )
