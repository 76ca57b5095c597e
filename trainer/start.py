"""Where a run starts: the parent, and the examples that it has yet to learn."""

from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from registry.records import Lineage, Progress
from registry.registry import Registry
from trainer.screen import within
from warmrank_core.arrays import among
from warmrank_core.clock import END_US
from warmrank_core.columns import to_numpy
from warmrank_core.examples.reader import outline
from warmrank_core.examples.tapes import Tapes
from warmrank_core.settings import Settings

# With this share of its positives revised since it passed them, a lineage goes back to learn them again.
_REVISED_SHARE, _MIN_REVISED = 0.1, 50


class Start(NamedTuple):
    parent: int | None
    progress: Progress
    labels: pa.Table


def resume(tapes: Tapes, registry: Registry, lineage: Lineage, settings: Settings, end: int) -> Start:
    progress = lineage.progress
    if lineage.parent is None or progress.generation != tapes.manifest.generation:
        return _go_back(tapes, registry, lineage, END_US, settings, end)

    labels = outline(tapes, [*progress.unseen, (progress.position, end)])
    is_revised = to_numpy(labels["revision"])
    new, revised = labels.filter(~is_revised), labels.filter(is_revised)
    mislearned = revised.filter(~within(revised, progress.passed_over))
    progress = replace(progress, revised=progress.revised + len(mislearned))
    if len(mislearned) and progress.revised >= max(_MIN_REVISED, _REVISED_SHARE * progress.positives):
        return _go_back(tapes, registry, lineage, int(to_numpy(mislearned["time_us"]).min()), settings, end)

    # A span that was passed over for lack of actions is looked at again when they come.
    if mended := [span for span in progress.passed_over if within(revised, [span]).sum() >= _MIN_REVISED]:
        kept = _kept(tapes, settings, end)
        is_new = among(to_numpy(kept["impression"]), to_numpy(new["impression"]))
        new = pa.concat_tables([new, kept.filter(within(kept, mended) & ~is_new)])
        progress = replace(progress, passed_over=tuple(it for it in progress.passed_over if it not in mended))
    return Start(lineage.parent, progress, new)


def from_scratch(tapes: Tapes, lineage: Lineage, settings: Settings, end: int) -> Start:
    """The lineage's usual label rate still holds, unless the examples have been made anew."""
    progress = Progress(tapes.manifest.generation)
    if lineage.progress.generation == progress.generation:
        progress = replace(progress, usual_label_rate=lineage.progress.usual_label_rate)
    return Start(None, progress, _kept(tapes, settings, end))


def _go_back(
    tapes: Tapes, registry: Registry, lineage: Lineage, wrong_from_us: int, settings: Settings, end: int
) -> Start:
    """To the last version that had learned nothing that has changed since, with the label rate it knew."""
    manifest, labels = tapes.manifest, _kept(tapes, settings, end)
    for version in reversed(lineage.promoted):
        progress = registry.version(version).progress
        if progress.until_us < min([wrong_from_us, *manifest.changed_from_us[progress.generation :]]):
            unlearned = (to_numpy(labels["time_us"]) > progress.until_us) | within(
                labels, progress.passed_over
            )
            progress = replace(progress, generation=manifest.generation, revised=0, passed_over=())
            return Start(version, progress, labels.filter(unlearned))
    return Start(None, Progress(manifest.generation), labels)


def _kept(tapes: Tapes, settings: Settings, end: int) -> pa.Table:
    return outline(tapes, [(end - settings.trainer.max_scratch_requests, end)])
