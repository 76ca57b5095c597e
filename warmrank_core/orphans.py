"""Keeping a process from outliving its parent, however that ends."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable


def when_parent_ends(action: Callable[[], object]) -> None:
    """For a process that `multiprocessing` started. Any other has no such parent, and nothing is done."""
    if parent := multiprocessing.parent_process():
        _after(parent.join, action)


def when_input_closes(action: Callable[[], object]) -> None:
    """For a process whose parent holds the other end of its standard input."""
    _after(lambda: os.read(sys.stdin.fileno(), 1), action)


def _after(wait: Callable[[], object], action: Callable[[], object]) -> None:
    threading.Thread(target=lambda: (wait(), action()), daemon=True).start()
