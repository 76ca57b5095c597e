"""What the trainer hands the gate."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Evidence:
    # One entry per holdout row. Scores are probabilities; a first version has no live ones.
    labels: NDArray[Any]
    requests: NDArray[Any]
    users: NDArray[Any]
    candidate: NDArray[Any]
    live: NDArray[Any] | None
    slices: dict[str, NDArray[np.bool_]] = field(default_factory=dict)

    trained_label_rate: float
    trained_examples: int = 0
    usual_label_rate: float | None = None
    # The live version's AUC on its own holdout; None once a fall from that has lasted or been accepted.
    usual_auc: float | None = None
    # The share of rows that have each feature, less its usual share: negative when it goes missing.
    feature_shifts: dict[str, float] = field(default_factory=dict)
    # True once a shift has lasted, or an operator has accepted it.
    shift_accepted: bool = False

    weights_finite: bool
    # The largest difference in logits between the trainer and the float artefact.
    parity_error: float
    # CPU time to score 200 candidates.
    latency_ms: float
    live_latency_ms: float | None = None

    # How many earlier looks at this data ended in "wait".
    attempt: int = 0
