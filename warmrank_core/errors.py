"""Errors whose message is meant for the user, and is shown without a traceback."""


class WarmrankError(Exception):
    """Something the user can put right. The message names the cause and, where there is one, the fix."""


class UnavailableError(WarmrankError):
    """Kafka, Redis, the disk or the server cannot do its job just now; the same call may work later."""
