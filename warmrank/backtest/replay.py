"""The replay: ingest joins the files as a backlog, and the trainer sees labels only once they were due."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ingest.joiner import CACHE_BYTES, Joiner
from ingest.segments import write_segment
from registry.records import Decision
from registry.registry import Registry
from registry.runs import Request
from trainer.evidence import SCORED_AT_ONCE
from trainer.export import export
from trainer.model import Model, load_model
from trainer.plan import Waiting, in_time_order, plan_run
from trainer.run import Run
from trainer.train import train
from warmrank.progress import Advance
from warmrank.push import Intake, read_logs
from warmrank_core.clock import DAY_US, iso, now_us, to_us
from warmrank_core.columns import to_numpy
from warmrank_core.errors import WarmrankError
from warmrank_core.events.table import Kind, to_table
from warmrank_core.examples.manifest import INBOX
from warmrank_core.examples.reader import in_chunks, open_tapes, outline
from warmrank_core.features.situation import number_column
from warmrank_core.model.artefact import load_artefact
from warmrank_core.model.scorer import Scorer, probability
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files
from warmrank_core.storage.parts import PartReader

_STEPS = 20
_AFTER_EVERY_EVENT_US = 400 * 365 * DAY_US
_SEGMENT_EVENTS = 50_000


class Replay:
    def __init__(self, sources: Sequence[str], settings: Settings, home: str, advance: Advance) -> None:
        """`home` is an empty folder. No log or store is involved."""
        self._settings = replace(settings, home=home, gate=replace(settings.gate, canary_share=0))
        self._files, self._advance = open_files(self._settings), advance
        self.registry, self.intake = Registry(self._files), Intake()
        self.waiting_for: str | None = None
        self._join(sources)
        self.tapes = open_tapes(self._files)
        self._labels = in_time_order(outline(self.tapes, [(0, self.tapes["labels"].end)]))
        self._times_us = to_numpy(self._labels["time_us"])
        if not len(self._labels):
            raise WarmrankError(f"the files hold no impression to learn from\n{self.intake.describe(5)}")

    def split_at(self, test_from_us: int) -> pa.Table:
        """Learn from every request before that time, and score the later ones."""
        first_test = int(np.searchsorted(self._times_us, test_from_us))
        if first_test in (0, len(self._labels)):
            span = f"{iso(int(self._times_us[0]))} to {iso(int(self._times_us[-1]))}"
            side = "train" if first_test == 0 else "test"
            raise WarmrankError(
                f"--test-from {iso(test_from_us)} leaves nothing to {side} on: the impressions span {span}"
            )
        self._advance("training", 0)
        decision = self._run(first_test, test_from_us)
        # The gate's holdout is learned last, as the next run would.
        model, unlearned = Model(), self._labels.slice(0, first_test)
        if decision and decision.record:
            model = load_model(self._files, decision.state.folders[decision.record.version])
            unlearned = in_time_order(outline(self.tapes, decision.record.progress.unseen))
        train(model, self.tapes, unlearned, self._settings)
        self._advance("scoring", 0.9)
        return pa.concat_tables(self._scored(Scorer(export(model)), self._labels.slice(first_test)))

    def as_it_happened(self) -> pa.Table | None:
        """Retrain as time passes, and score each request with the version that was live then, if any was."""
        join = self._settings.join
        scored: list[pa.Table] = []
        edges = np.unique(
            np.searchsorted(
                self._times_us, self._times_us[np.arange(1, _STEPS) * len(self._labels) // _STEPS]
            )
        )
        for step, (start, end) in enumerate(zip(edges, [*edges[1:], len(self._labels)], strict=True)):
            self._advance("replaying", step / len(edges))
            time_us = int(self._times_us[start])
            self._run(
                int(np.searchsorted(self._times_us, time_us - to_us(join.window_s + join.settle_s))), time_us
            )
            if (state := self.registry.state()).live:
                scorer = Scorer(load_artefact(self._files, state.folders[state.live]))
                scored += self._scored(scorer, self._labels.slice(start, end - start))
        return pa.concat_tables(scored) if scored else None

    def _join(self, sources: Sequence[str]) -> None:
        parts, arrived_us = PartReader(self._files, CACHE_BYTES), now_us()
        tables: list[pa.Table] = []
        for chunk in read_logs(sources, self._settings.files, self._advance):
            # Each event arrives a moment after the last, so that undated ones keep their order.
            events = to_table(chunk.events, range(arrived_us, arrived_us := arrived_us + len(chunk.events)))
            refused = np.flatnonzero(to_numpy(events["kind"]) == Kind.REFUSED)
            self.intake.note(
                chunk, list(zip(refused.tolist(), events["action"].take(refused).to_pylist(), strict=True))
            )
            tables.append(events)
            if sum(map(len, tables)) >= _SEGMENT_EVENTS:
                write_segment(parts, INBOX, pa.concat_tables(tables))
                tables = []
        if tables:
            write_segment(parts, INBOX, pa.concat_tables(tables))
        self._advance("joining", 0)
        Joiner(parts, self._settings).drain(_AFTER_EVERY_EVENT_US)

    def _run(self, known: int, time_us: int) -> Decision | None:
        """One run, on the first `known` impressions."""
        end = int(to_numpy(self._labels["position"])[known:].min())
        plan = plan_run(self.tapes, self.registry, self._settings, Request(), end)
        if isinstance(plan, Waiting):
            self.waiting_for = plan.reason
            return None
        decision = Run(plan, self.tapes, self.registry, self._settings, partial(int, time_us)).execute()
        self.waiting_for = decision.reason if decision else None
        return decision

    def _scored(self, scorer: Scorer, labels: pa.Table) -> Iterator[pa.Table]:
        for examples in in_chunks(self.tapes, labels, SCORED_AT_ONCE):
            table = examples.to_table().select(
                ["request_id", "item_id", "label", "timestamp", "position", "baseline_score"]
            )
            popularity = number_column(
                examples.situation.pair_numbers, "item_rate", scorer.header.spec.usual_rate
            )
            added = {
                "score": probability(scorer.logits(examples.situation).total),
                "popularity": np.full(len(examples), np.nan) if popularity is None else popularity,
                "request": examples.requests,
                "user": examples.users,
            }
            yield pa.table(dict(zip(table.column_names, table.columns, strict=True)) | added)
