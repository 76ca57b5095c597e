"""What `warmrank inspect` finds, and how it reads in a terminal."""

from collections.abc import Iterator

from msgspec import Struct

from warmrank.logs.feature_summaries import FeatureSummary


class Refusal(Struct):
    line: int
    cause: str


class FileSummary(Struct):
    name: str
    events: dict[str, int]
    refused: int
    first_refusals: list[Refusal]


class Delays(Struct):
    median_s: float
    p90_s: float
    p99_s: float
    max_s: float


class Inspection(Struct):
    files: list[FileSummary]
    first_time: str | None
    last_time: str | None
    actions: dict[str, int]
    # The share of requests kept. Below 1, all that follows is measured on that sample.
    sampled_share: float
    requests: int
    examples: int
    positives: int
    label_rate: float | None
    delays: Delays | None
    window_s: float
    suggested_window_s: float
    # Shares of the counted actions.
    unmatched_share: float | None
    outside_window_share: float | None
    # The share of examples whose item has an item event.
    catalogue_share: float | None
    features: list[FeatureSummary]
    notes: list[str]


def describe(inspection: Inspection) -> str:
    """Plain text. Control characters from the files are blanked, so that they cannot drive the terminal."""
    notes = (f"Note: {note}" for note in inspection.notes)
    sections = [_files(inspection), _figures(inspection), _features(inspection.features), notes]
    texts = ("\n".join(map(_printable, section)) for section in sections)
    return "\n\n".join(filter(None, texts))


def _files(inspection: Inspection) -> Iterator[str]:
    for file in inspection.files:
        yield f"{file.name}: {_counted(file.events) or 'no'} events, {file.refused:,} refused"
        yield from (f"  line {refusal.line}: {refusal.cause}" for refusal in file.first_refusals)


def _figures(found: Inspection) -> Iterator[str]:
    sample = f" (a {found.sampled_share:.2%} sample)" if found.sampled_share < 1 else ""
    delays = found.delays
    figures = {
        "Time span": found.first_time and f"{found.first_time} to {found.last_time}",
        "Actions": _counted(found.actions),
        "Examples": f"{found.examples:,} in {found.requests:,} requests{sample}",
        "Label rate": _share(found.label_rate, f"({found.positives:,} positives)"),
        "Action delays": delays
        and f"median {delays.median_s:g} s, 90% within {delays.p90_s:g} s, 99% within {delays.p99_s:g} s, "
        f"longest {delays.max_s:g} s",
        "Unmatched": _share(found.unmatched_share, "of actions have no impression"),
        "Outside window": _share(found.outside_window_share, f"of actions, with {found.window_s:g} s"),
        "Suggested window": delays and f"{found.suggested_window_s:g} s",
        "Catalogue": _share(found.catalogue_share, "of shown items have an item event"),
    }
    return (f"{name:<18}{text}" for name, text in figures.items() if text)


def _features(features: list[FeatureSummary]) -> Iterator[str]:
    if not features:
        return
    rows = [("Feature", "Type", "Filled", "Distinct", "Common values")] + [
        (one.name, one.type, f"{one.filled_share:.0%}", f"{one.distinct:,}", ", ".join(one.common_values))
        for one in features
    ]
    name_width, type_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    for name, type_, filled, distinct, values in rows:
        yield f"{name:<{name_width}}  {type_:<{type_width}}  {filled:>6}  {distinct:>8}  {values}"


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name or 'unnamed'}" for name, count in counts.items())


def _share(share: float | None, of: str) -> str | None:
    return None if share is None else f"{share:.2%} {of}"


def _printable(line: str) -> str:
    return "".join(character if character.isprintable() else " " for character in line)
