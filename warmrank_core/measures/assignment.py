"""Which arm of an experiment a user is in: the same on every request and in every process."""

from collections.abc import Sequence

from xxhash import xxh3_64_intdigest


def arm_of(unit: str, salt: str, shares: Sequence[tuple[str, float]]) -> str | None:
    """None is control, which has the share left over. A new salt deals everyone afresh.

    Adding an arm at the end, or raising the last one's share, moves users only out of control.
    """
    point = (xxh3_64_intdigest(unit.encode(), seed=xxh3_64_intdigest(salt.encode())) >> 11) / 2**53
    for arm, share in shares:
        if point < share:
            return arm
        point -= share
    return None
