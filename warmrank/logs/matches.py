"""Joins a sample's actions to its impressions, as ingest would."""

from collections import defaultdict
from dataclasses import dataclass, field

from warmrank.logs.sample import LogSample
from warmrank_core.clock import SECOND_US
from warmrank_core.settings import JoinSettings


@dataclass
class Matches:
    # The request and item of each example whose label is 1.
    positives: set[tuple[str, str]] = field(default_factory=set)
    # From impression to action, whatever the window.
    delays_s: list[float] = field(default_factory=list)
    actions: int = 0
    unmatched: int = 0
    outside_window: int = 0


def match_actions(sample: LogSample, join: JoinSettings) -> Matches:
    matches = Matches()

    def counts(action: str) -> bool:
        return not join.positive_actions or action in join.positive_actions

    def credit(request_id: str | None, item_id: str, acted_us: int | None) -> None:
        matches.actions += 1
        if request_id is None:
            matches.unmatched += 1
            return
        delay_s = _delay_s(sample.requests.entries[request_id].shown[item_id].time_us, acted_us)
        if delay_s >= -join.skew_s:
            matches.delays_s.append(max(0, delay_s))
        if -join.skew_s <= delay_s <= join.window_s:
            matches.positives.add((request_id, item_id))
        else:
            matches.outside_window += 1

    seen_by: defaultdict[tuple[str, str], list[tuple[int | None, str]]] = defaultdict(list)
    for request_id, request in sample.requests.entries.items():
        for (item_id, action), acted_us in request.actions.items():
            if counts(action):
                credit(request_id if item_id in request.shown else None, item_id, acted_us)
        if request.user_id in sample.user_actions.entries:
            for item_id, shown in request.shown.items():
                seen_by[request.user_id, item_id].append((shown.time_us, request_id))

    for user_id, actions in sample.user_actions.entries.items():
        for item_id, action, acted_us in actions:
            delays = [
                (_delay_s(shown_us, acted_us), id_) for shown_us, id_ in seen_by.get((user_id, item_id), ())
            ]
            earlier = [(delay_s < 0, abs(delay_s), id_) for delay_s, id_ in delays if delay_s >= -join.skew_s]
            # In a sample of requests, a missing impression may only have been left out.
            if counts(action) and (earlier or sample.requests.share == 1):
                credit(min(earlier)[2] if earlier else None, item_id, acted_us)
    return matches


def _delay_s(shown_us: int | None, acted_us: int | None) -> float:
    return 0 if shown_us is None or acted_us is None else (acted_us - shown_us) / SECOND_US
