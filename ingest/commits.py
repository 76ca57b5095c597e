"""Committing the manifest, and deleting the files that it no longer names."""

import copy

from warmrank_core.examples.manifest import TAPES, Manifest, manifests
from warmrank_core.storage.journal import seal
from warmrank_core.storage.seams import Files


class OvertakenError(Exception):
    """Another joiner committed first."""


class Committer:
    """`grace_us` is how long readers of older manifests get to finish with a file."""

    def __init__(self, files: Files, grace_us: int) -> None:
        self._files, self._grace_us = files, grace_us
        self._journal = manifests(files)
        self._number, head = self._journal.head()
        self.found = copy.deepcopy(head) or Manifest()
        self._committed = seal(head)
        self._unused_since_us: dict[str, int] = {}
        self._swept_us, self._looked_us, self._tidy = 0, 0, False

    def is_due(self, manifest: Manifest, now_us: int) -> bool:
        # A writer that was cut off may leave a file at any time, and a forgotten user may be in it.
        if self._tidy and now_us - max(self._swept_us, self._looked_us) >= self._grace_us:
            self._tidy = _in_use(manifest).issuperset(file.name for file in self._files.list(TAPES))
            self._looked_us = now_us
        sweep_due = not self._tidy and now_us - self._swept_us >= self._grace_us
        return sweep_due or manifest.erasing or seal(manifest) != self._committed

    def commit(self, manifest: Manifest, now_us: int) -> None:
        grace_us = 0 if manifest.erasing else self._grace_us
        sweeps = manifest.erasing or now_us - self._swept_us >= grace_us // 4
        # 1. List first: whoever wrote a listed file, and has not committed it before we do, never can.
        listed = [file.name for file in self._files.list(TAPES)] if sweeps else []
        # 2. Commit.
        manifest.committed_us = now_us
        if not self._journal.append(self._number + 1, manifest):
            raise OvertakenError
        self._number, self._committed = self._number + 1, seal(manifest)
        # 3. Delete. After a crash here, the manifest still says what is left to do.
        for name in manifest.finished:
            self._files.delete(name)
        if sweeps:
            self._sweep(manifest, listed, now_us, grace_us)
        manifest.erasing = False
        self._tidy = sweeps and not self._unused_since_us

    def _sweep(self, manifest: Manifest, listed: list[str], now_us: int, grace_us: int) -> None:
        in_use = _in_use(manifest)
        unused = {name: self._unused_since_us.get(name, now_us) for name in listed if name not in in_use}
        for name in [
            name for name, since_us in unused.items() if since_us <= now_us - grace_us or not grace_us
        ]:
            self._files.delete(name)
            del unused[name]
        self._unused_since_us, self._swept_us = unused, now_us


def _in_use(manifest: Manifest) -> set[str]:
    parts = {part.name for tape in manifest.tapes.values() for part in tape.parts}
    return parts | {segment.name for segment in manifest.segments}
