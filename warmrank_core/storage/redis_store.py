"""The store on Redis. Expiry follows Redis's clock, so hosts need not agree on the time."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from warmrank_core.errors import UnavailableError, WarmrankError

_GET_TIMEOUT_S = 0.25
_TIMEOUT_S = 5
# After a `get` has failed slowly, others fail at once for this long, so ranking does not wait on each.
_REST_S = 2
# One huge command would hold up every reader.
_KEYS_PER_COMMAND = 1000

# KEYS: a hash of the members' values, and a sorted set of when each lapses.
_DROP_LAPSED = """
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now)) do
        redis.call('HDEL', KEYS[1], member)
        redis.call('ZREM', KEYS[2], member)
    end
"""
_ANNOUNCE = f"""{_DROP_LAPSED}
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
    redis.call('ZADD', KEYS[2], now + ARGV[3], ARGV[1])
"""
_MEMBERS = f"{_DROP_LAPSED} return redis.call('HGETALL', KEYS[1])"
_LEASE = """
    local holder = redis.call('GET', KEYS[1])
    if holder and holder ~= ARGV[1] then return 0 end
    if ARGV[2] == '0' then redis.call('DEL', KEYS[1])
    else redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
    return 1
"""


class RedisStore:
    def __init__(self, url: str, prefix: str) -> None:
        self._prefix = prefix
        self._value_prefix = f"{prefix}value:"
        self._impatient = _client(url, _GET_TIMEOUT_S)
        self._patient = _client(url, _TIMEOUT_S)
        self._rest_until = 0.0
        self._last_failure = ""

    def get(self, key: str) -> bytes | None:
        started = time.monotonic()
        if started < self._rest_until:
            raise UnavailableError(self._last_failure)
        try:
            value: bytes | None = self._impatient.get(self._value_prefix + key)
        except redis.RedisError as error:
            self._last_failure = _describe(error)
            if time.monotonic() - started > _GET_TIMEOUT_S / 2:
                self._rest_until = time.monotonic() + _REST_S
            raise UnavailableError(self._last_failure) from error
        return value

    def put(self, values: Mapping[str, bytes]) -> None:
        with _reaching_redis():
            for keys in _in_commands(list(values)):
                self._patient.mset({self._value_prefix + key: values[key] for key in keys})

    def delete(self, keys: Sequence[str]) -> None:
        with _reaching_redis():
            for some in _in_commands(keys):
                self._patient.delete(*(self._value_prefix + key for key in some))

    def announce(self, group: str, member: str, value: bytes, ttl_s: float) -> None:
        self._run(_ANNOUNCE, [f"members:{group}", f"lapses:{group}"], member, value, _to_ms(ttl_s))

    def members(self, group: str) -> dict[str, bytes]:
        flat = self._run(_MEMBERS, [f"members:{group}", f"lapses:{group}"])
        return {member.decode(): value for member, value in zip(flat[::2], flat[1::2], strict=True)}

    def lease(self, name: str, holder: str, ttl_s: float) -> bool:
        return bool(self._run(_LEASE, [f"lease:{name}"], holder, _to_ms(ttl_s)))

    def _run(self, script: str, keys: list[str], *arguments: str | bytes | int) -> Any:
        with _reaching_redis():
            return self._patient.eval(script, len(keys), *(self._prefix + key for key in keys), *arguments)


def _client(url: str, timeout_s: float) -> Any:
    try:
        return redis.Redis.from_url(
            url,
            protocol=2,
            socket_timeout=timeout_s,
            socket_connect_timeout=timeout_s,
            retry=Retry(NoBackoff(), 0),
        )
    except ValueError:
        # The parser's own message may quote the password.
        raise WarmrankError(
            "redis.url is not of the form redis://[USER:PASSWORD@]HOST[:PORT][/DB] (rediss:// for TLS); "
            "percent-encode a password's special characters"
        ) from None


@contextmanager
def _reaching_redis() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise UnavailableError(_describe(error)) from error


def _describe(error: Exception) -> str:
    return f"Redis is unavailable: {error}"


def _in_commands(keys: Sequence[str]) -> Iterator[Sequence[str]]:
    return (keys[start : start + _KEYS_PER_COMMAND] for start in range(0, len(keys), _KEYS_PER_COMMAND))


def _to_ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)
