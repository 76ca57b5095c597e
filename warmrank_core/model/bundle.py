"""Named arrays and a header in one checksummed file that can be memory-mapped. It holds no pickles."""

import mmap
from collections.abc import Mapping
from typing import TypeVar

import msgspec
import numpy as np
from xxhash import xxh3_128

from warmrank_core.arrays import Array
from warmrank_core.errors import WarmrankError
from warmrank_core.storage.journal import seal, unseal
from warmrank_core.storage.seams import Buffer, Files

_ALIGNMENT = 64
_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 16
_CHECKED_AT_ONCE = 1 << 20
_Header = TypeVar("_Header")


class DamagedError(WarmrankError):
    pass


class _Contents(msgspec.Struct):
    header: msgspec.Raw
    # The type, shape and first byte of each array.
    arrays: dict[str, tuple[str, tuple[int, ...], int]]


def write_bundle(files: Files, name: str, header: object, arrays: Mapping[str, Array]) -> None:
    """The file is: the arrays, the contents as JSON, the length of that, and a checksum of all before it."""
    chunks: list[Buffer] = []
    places, size = {}, 0
    for array_name, array in arrays.items():
        places[array_name] = (array.dtype.str, array.shape, size)
        chunks += [
            np.ascontiguousarray(array).reshape(-1).view(np.uint8).data,
            bytes(-array.nbytes % _ALIGNMENT),
        ]
        size += array.nbytes + len(chunks[-1])
    contents = seal(_Contents(msgspec.Raw(msgspec.json.encode(header)), places))
    chunks += [contents, len(contents).to_bytes(_LENGTH_BYTES, "little")]
    checksum = xxh3_128()
    for chunk in chunks:
        checksum.update(chunk)
    files.create(name, *chunks, checksum.digest())


def read_bundle(files: Files, name: str, kind: type[_Header]) -> tuple[_Header, dict[str, Array]]:
    try:
        with files.local_path(name).open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (FileNotFoundError, ValueError):
        raise DamagedError(f"{name} is missing or empty") from None
    body, checksum = data[:-_CHECKSUM_BYTES], xxh3_128()
    for start in range(0, len(body), _CHECKED_AT_ONCE):
        checksum.update(body[start : start + _CHECKED_AT_ONCE])
    if checksum.digest() != data[-_CHECKSUM_BYTES:]:
        raise DamagedError(f"{name} is damaged: its checksum does not match")
    length = int.from_bytes(body[-_LENGTH_BYTES:], "little")
    contents = unseal(name, bytes(body[-_LENGTH_BYTES - length : -_LENGTH_BYTES]), _Contents)
    arrays = {
        array_name: np.frombuffer(body, dtype, int(np.prod(shape)), start).reshape(shape)
        for array_name, (dtype, shape, start) in contents.arrays.items()
    }
    return msgspec.json.decode(contents.header, type=kind), arrays
