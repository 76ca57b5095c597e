"""Noticing features that a version learned to rely on, but that rank calls do not send."""

from collections import deque

from warmrank_core.features.bags import Document, scalars
from warmrank_core.features.spec import Spec

_CALLS_REMEMBERED = 200
_ITEMS_REMEMBERED = 3
_USUALLY_PRESENT = 0.5


class SentFeatures:
    def __init__(self) -> None:
        self._calls: deque[tuple[Document | None, list[Document | None]]] = deque(maxlen=_CALLS_REMEMBERED)

    def note(self, features: Document | None, own_fields: list[Document | None] | None) -> None:
        self._calls.append((features, own_fields[:_ITEMS_REMEMBERED] if own_fields else []))

    def unsent(self, spec: Spec) -> list[str]:
        """Those that most training examples had and none of the latest calls has."""
        unsent = {
            feature.name
            for feature in (spec.features if self._calls else ())
            if feature.name.startswith(("query.", "shown.")) and feature.presence >= _USUALLY_PRESENT
        }
        for features, own_fields in reversed(self._calls):
            if not unsent:
                break
            for fields in own_fields or [None]:
                unsent -= {name for name, _, _ in scalars({"query": features, "shown": fields}, "")}
        return sorted(unsent)
