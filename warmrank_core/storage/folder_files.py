"""Files in a folder, on any file system that has hard links."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from warmrank_core.errors import UnavailableError
from warmrank_core.storage.seams import Buffer, FileInfo

if TYPE_CHECKING:
    import pyarrow as pa

_DRAFTS = ".drafts"
_DRAFT_LIFE_S = 3600
_LINK_ATTEMPTS = 100


class FolderFiles:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._next_sweep_s = 0.0

    def create(self, name: str, *chunks: Buffer) -> bool:
        return self.create_from(name, chunks)

    def create_from(self, name: str, chunks: Iterable[Buffer]) -> bool:
        path = self._path(name)
        draft = self._root / _DRAFTS / uuid.uuid4().hex
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            created = _link(draft, path)
            # Also when the name was taken: the caller will rely on a file whose writer may have just died.
            for folder in Path(name).parents:
                _sync(self._root / folder)
        except OSError as error:
            raise self._unavailable("write", name, error) from error
        finally:
            with suppress(OSError):
                draft.unlink()
        return created

    def read(self, name: str) -> bytes:
        with self._trying_to("read", name):
            return self._path(name).read_bytes()

    def open(self, name: str) -> "pa.NativeFile":
        import pyarrow as pa

        with self._trying_to("read", name):
            return pa.OSFile(str(self._path(name)))

    def local_path(self, name: str) -> Path:
        path = self._path(name)
        with self._trying_to("read", name):
            path.stat()
        return path

    def exists(self, name: str) -> bool:
        with self._trying_to("read", name):
            return self._path(name).is_file()

    def list(self, folder: str) -> Sequence[FileInfo]:
        self._sweep_drafts()
        with self._trying_to("list", folder):
            return sorted(self._walk(folder.rstrip("/")))

    def delete(self, name: str) -> None:
        with self._trying_to("delete", name):
            self._path(name).unlink(missing_ok=True)
        with suppress(OSError):  # Stops at the first folder that still holds something.
            for folder in Path(name).parents[:-1]:
                (self._root / folder).rmdir()

    def _path(self, name: str) -> Path:
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError(f'"{name}" lies outside the data folder')
        return self._root / name

    def _walk(self, folder: str) -> Iterator[FileInfo]:
        with suppress(FileNotFoundError), os.scandir(self._path(folder)) as entries:
            for entry in entries:
                # Drafts, and what a file browser or a network file system leaves about.
                if entry.name.startswith("."):
                    continue
                name = f"{folder}/{entry.name}" if folder else entry.name
                if entry.is_dir():
                    yield from self._walk(name)
                else:
                    with suppress(FileNotFoundError):
                        yield FileInfo(name, entry.stat().st_mtime_ns // 1000)

    def _sweep_drafts(self) -> None:
        """Remove what killed writers left behind. Ingest lists its inbox even when nothing is written."""
        now_s = time.time()
        if now_s < self._next_sweep_s:
            return
        self._next_sweep_s = now_s + _DRAFT_LIFE_S
        for draft in (self._root / _DRAFTS).glob("*"):
            with suppress(OSError):
                if draft.stat().st_mtime < now_s - _DRAFT_LIFE_S:
                    draft.unlink()

    @contextmanager
    def _trying_to(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            raise self._unavailable(verb, name, error) from error

    def _unavailable(self, verb: str, name: str, error: OSError) -> UnavailableError:
        return UnavailableError(f"cannot {verb} {self._root / name}: {error.strerror or error}")


def _link(draft: Path, path: Path) -> bool:
    """Unlike a rename, a link fails if the name is taken."""
    for _ in range(_LINK_ATTEMPTS):
        try:
            path.hardlink_to(draft)
        except FileExistsError:
            return False
        except FileNotFoundError:
            # The folder is new, or a `delete` elsewhere has just removed it as empty.
            with suppress(FileNotFoundError, FileExistsError):
                path.parent.mkdir(parents=True)
        else:
            return True
    raise FileNotFoundError("its folder cannot be made, or its draft was removed")


def _sync(folder: Path) -> None:
    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
