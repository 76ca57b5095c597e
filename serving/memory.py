"""Keeping the allocators from holding on to memory that a server has freed."""

import os

# Arrow's own allocators keep what loading the catalogue has freed, and one of them starts a thread.
_ARROW = {"ARROW_DEFAULT_MEMORY_POOL": "system", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
# Left alone, glibc keeps tens of megabytes for each thread. Only a process that starts later reads these.
_GLIBC = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(4 << 20),
}


def choose_lean_allocators() -> None:
    """Before Arrow is imported. What the user has set stands."""
    os.environ.update(_ARROW | _GLIBC | dict(os.environ))


def give_back_freed_memory() -> None:
    """Too slow for the event loop. Arrow shares the system's allocator, so this trims that of everything."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
