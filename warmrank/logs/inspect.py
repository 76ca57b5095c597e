"""What Warmrank would make of some log files, and the settings to start with."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from warmrank.logs.feature_summaries import summarise_features
from warmrank.logs.inspection import Delays, FileSummary, Inspection, Refusal, describe
from warmrank.logs.matches import match_actions
from warmrank.logs.option_use import OptionUse
from warmrank.logs.read import read_log
from warmrank.logs.sample import LogSample, action_name
from warmrank_core.clock import iso
from warmrank_core.events.contract import Event, read_event
from warmrank_core.settings import FileSettings, Settings

__all__ = ["Inspection", "describe", "inspect_logs", "starting_settings"]

_LISTED_REFUSALS = 5
_LISTED_ACTIONS = 50
_ROUND_WINDOWS_S = (60, 120, 300, 600, 1800, 3600, 2 * 3600, 6 * 3600, 12 * 3600)
_DAY_S = 24 * 3600
# A window ends this far past the 99th percentile of delays.
_WINDOW_MARGIN = 1.25


def inspect_logs(sources: Sequence[str], settings: Settings) -> Inspection:
    tally, use = _Tally(), OptionUse(settings.files)
    files = [tally.read(source, settings.files, use) for source in sources]
    sample = tally.sample
    matches = match_actions(sample, settings.join)
    shown = [item_id for request in sample.requests.entries.values() for item_id in request.shown]
    in_catalogue = [item_id in sample.items.entries for item_id in shown if sample.items.covers(item_id)]
    delays = None
    if matches.delays_s:
        delays = Delays(
            *np.quantile(matches.delays_s, (0.5, 0.9, 0.99, 1), method="higher").round(3).tolist()
        )
    inspection = Inspection(
        files=files,
        first_time=iso(tally.span_us[0]) if tally.span_us else None,
        last_time=iso(tally.span_us[1]) if tally.span_us else None,
        actions=dict(tally.actions.most_common()),
        sampled_share=sample.requests.share,
        requests=sum(bool(request.shown) for request in sample.requests.entries.values()),
        examples=len(shown),
        positives=len(matches.positives),
        label_rate=_share(len(matches.positives), len(shown)),
        delays=delays,
        window_s=settings.join.window_s,
        suggested_window_s=_window_s(delays) or settings.join.window_s,
        unmatched_share=_share(matches.unmatched, matches.actions),
        outside_window_share=_share(matches.outside_window, matches.actions),
        catalogue_share=_share(sum(in_catalogue), len(in_catalogue)),
        features=summarise_features(sample, matches.positives),
        notes=use.notes(),
    )
    inspection.notes.extend(_notes(inspection, sample))
    return inspection


def starting_settings(inspection: Inspection, settings: Settings) -> str:
    """The text of a first warmrank.toml."""
    lines = ["[join]"]
    if inspection.delays and inspection.delays.p99_s:
        lines.append(f"# 99% of actions came within {inspection.delays.p99_s:g} s of their impression.")
    else:
        lines.append("# The files show no action delays: set this to how long your users take to act.")
    lines.append(f"window_s = {inspection.suggested_window_s:.10g}")
    if settings.join.positive_actions:
        lines.append(f"positive_actions = {_toml(settings.join.positive_actions)}")
    options = {name: getattr(settings.files, name) for name in settings.files.__struct_fields__}
    if used := [f"{name} = {_toml(value)}" for name, value in options.items() if value]:
        lines += ["", "[files]", *used]
    return "\n".join(lines) + "\n"


class _Tally:
    """Counts every event, and keeps a sample."""

    def __init__(self) -> None:
        self.sample = LogSample()
        self.actions: Counter[str] = Counter()
        self.span_us: tuple[int, int] | None = None

    def read(self, source: str, options: FileSettings, use: OptionUse) -> FileSummary:
        summary = FileSummary(source, {}, 0, [])
        for chunk in read_log(source, options, use):
            refused = list(chunk.refused)
            for value, line in zip(chunk.events, chunk.lines, strict=True):
                try:
                    event, time_us = read_event(value)
                except ValueError as error:
                    refused.append((line, str(error)))
                    continue
                summary.events[event.event] = summary.events.get(event.event, 0) + 1
                self._add(event, time_us, len(value))
            summary.name = chunk.name
            summary.refused += len(refused)
            room = _LISTED_REFUSALS - len(summary.first_refusals)
            summary.first_refusals += [Refusal(*refusal) for refusal in sorted(refused)[:room]]
        return summary

    def _add(self, event: Event, time_us: int | None, size: int) -> None:
        self.sample.add(event, time_us, size)
        if event.event == "action":
            name = action_name(event)
            self.actions[
                name if name in self.actions or len(self.actions) < _LISTED_ACTIONS else "other"
            ] += 1
        elif event.event == "impression" and time_us is not None:
            first_us, last_us = self.span_us or (time_us, time_us)
            self.span_us = min(first_us, time_us), max(last_us, time_us)


def _notes(found: Inspection, sample: LogSample) -> Iterator[str]:
    for feature in found.features:
        if feature.gives_label_away:
            yield f"{feature.name} alone nearly gives the label away, so training leaves it out."
        if " and " in feature.type:
            yield f"{feature.name} comes as {feature.type}; send it one way, or give its --type."
    if found.sampled_share < 1:
        yield "The log is large: figures from Examples down are measured on a sample of whole requests."
        if sample.user_actions.entries:
            yield "Actions without a request_id are left out of the unmatched share."
    if sample.user_actions.share < 1:
        yield "Actions without a request_id are sampled by user, so the true label rate is higher."
    if min(sample.items.share, sample.users.share) < 1:
        yield "Item and user features are measured on a sample of items and users."
    if not found.examples:
        yield "There are no impressions, so there is nothing to learn from yet."
        return
    if not found.positives:
        yield "No example is positive. Add the file of actions, or name the click column with --label."
    elif found.positives == found.examples:
        yield "Every example is positive. The log must also hold what was shown and passed over."
    if found.first_time is None:
        yield "Impressions have no timestamp, so each is dated on arrival: --rename THEIRS=timestamp."
    if found.requests == found.examples:
        yield "Each request shows one item, so lists cannot be judged: --rename THEIRS=request_id."
    if not any(request.user_id for request in sample.requests.entries.values()):
        yield "No request names its user, so there is no history to learn from: --rename THEIRS=user_id."
    if any(feature.name.startswith("shown.") for feature in found.features):
        yield "Rank calls must send query.X in `features`, and shown.X in each item's own `features`."


def _window_s(delays: Delays | None) -> float | None:
    """None where actions carry their impression's time, as with --label: that says nothing of real delays."""
    if delays is None or not delays.p99_s:
        return None
    needed_s = delays.p99_s * _WINDOW_MARGIN
    whole_days_s = min(math.ceil(needed_s / _DAY_S), 365) * _DAY_S
    return next((window_s for window_s in _ROUND_WINDOWS_S if window_s >= needed_s), whole_days_s)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(entry)}" for key, entry in value.items()) + " }"
    # JSON's strings and lists are TOML's too, but for DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
