"""Keeping a process that `multiprocessing` started from outliving its parent."""

import multiprocessing
import threading
from collections.abc import Callable


def when_parent_ends(action: Callable[[], object]) -> None:
    """However it ends. A process that was started in another way has no such parent, and nothing is done."""
    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            action()

        threading.Thread(target=watch, daemon=True).start()
