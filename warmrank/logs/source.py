"""From `KIND:FILE` to bytes that can be read more than once."""

import codecs
import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast, get_args

from warmrank_core.errors import WarmrankError
from warmrank_core.settings import EventKind

KINDS: tuple[str, ...] = get_args(EventKind)
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class OpenFile:
    content: IO[bytes]
    stored: BufferedIOBase
    stored_bytes: int

    def progress(self) -> float:
        return min(1.0, self.stored.tell() / max(1, self.stored_bytes))


class Source:
    """A file and the kind of its rows. Tables take two passes, so a pipe is first copied to disk."""

    def __init__(self, spelling: str) -> None:
        self.kind, self.name = _kind_and_path(spelling)
        self._path = Path(self.name).expanduser()
        with self._explained():
            if self.name == "-":
                self.name = "standard input"
                self._spool(sys.stdin.buffer)
            elif not self._path.is_file():
                with self._path.open("rb") as pipe:
                    self._spool(pipe)

    @contextmanager
    def open(self) -> Iterator[OpenFile]:
        """The content, unpacked and past any byte-order mark."""
        with self._explained(), self._path.open("rb") as stored:
            content = cast(IO[bytes], gzip.open(stored) if stored.peek(2)[:2] == _GZIP else stored)  # noqa: SIM115
            if content.read(3) != codecs.BOM_UTF8:
                content.seek(0)
            yield OpenFile(content, stored, self._path.stat().st_size)

    def error(self, cause: str, line: int | None = None) -> WarmrankError:
        return WarmrankError(f"{self.name}{'' if line is None else f' line {line}'}: {cause}")

    def _spool(self, pipe: IO[bytes]) -> None:
        self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115  (deleted with this object)
        shutil.copyfileobj(pipe, self._copy)
        self._copy.flush()
        self._path = Path(self._copy.name)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise self.error("not UTF-8 text; save it as UTF-8 (in a spreadsheet: CSV UTF-8)") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self.error(f"the gzip data is cut short or damaged ({error})") from None
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror or error}") from None


def _kind_and_path(spelling: str) -> tuple[str | None, str]:
    prefix, colon, path = spelling.partition(":")
    if not colon or not prefix.isalpha() or Path(spelling).exists():
        return None, spelling
    if path.startswith("//"):
        raise WarmrankError(f"{prefix}:// addresses are not read; download the file first")
    kind = prefix.lower()
    if kind not in KINDS:
        raise WarmrankError(f'{spelling}: the kind "{prefix}" is not one of {", ".join(KINDS)}')
    return kind, path
