"""What the gate found, as a version's record keeps it."""

import math
from typing import Literal

from msgspec import Struct

Outcome = Literal["promote", "reject", "wait"]


class Check(Struct):
    """`passed` is None while the data gives no clear answer. `low` and `high` are bounds on `value`."""

    name: str
    passed: bool | None
    value: float | None = None
    baseline: float | None = None
    threshold: float | None = None
    sample_size: int = 0
    low: float | None = None
    high: float | None = None
    explanation: str = ""

    def __post_init__(self) -> None:
        # JSON holds neither NaN nor NumPy's numbers.
        self.passed = None if self.passed is None else bool(self.passed)
        for field in ("value", "baseline", "threshold", "low", "high"):
            number = getattr(self, field)
            setattr(self, field, float(number) if number is not None and math.isfinite(number) else None)


class Verdict(Struct):
    outcome: Outcome
    reason: str
    checks: list[Check]
