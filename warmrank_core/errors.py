"""Errors whose message is meant for the user, and is shown without a traceback."""


class WarmrankError(Exception):
    """Something the user can put right. The message names the cause and, where there is one, the fix."""


class UnavailableError(WarmrankError):
    """Kafka, Redis, the disk or the server cannot do its job just now; the same call may work later."""


class NotFoundError(WarmrankError):
    """There is no such version, or the like."""


class NotRunningError(WarmrankError):
    """The role that would do the work is not running."""


# How each kind travels between the server and its clients. Any other is 400.
HTTP_STATUSES: dict[type[WarmrankError], int] = {
    NotFoundError: 404,
    NotRunningError: 409,
    UnavailableError: 503,
}


def in_plain_words(mismatch: Exception) -> str:
    """msgspec's message on a value of the wrong kind, with its path as users write it: `items[0]`."""
    return str(mismatch).replace("`$.", "`")
