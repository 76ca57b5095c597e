"""Importing this loads what workers can share: libraries, compiled kernels and the catalogue as it stands.

Workers are forked from here, so it leaves no thread but Arrow's idle reader, which Arrow renews in a fork.
"""

import asyncio
import gc
import importlib
from contextlib import suppress

from serving import worker
from serving.catalogue_follower import CatalogueFollower, Copy
from serving.trial import made_up_scorer, try_out
from warmrank_core.load_settings import load_settings
from warmrank_core.storage.backends import open_files


def _catalogue() -> Copy:
    items = CatalogueFollower(open_files(load_settings()))
    with suppress(Exception):  # each worker then tries for itself, and reports what fails
        asyncio.run(items.refresh())
    return items.copy


for module in ("uvicorn.loops.uvloop", "uvicorn.protocols.http.httptools_impl"):
    importlib.import_module(module)
try_out(made_up_scorer())
worker.inherited_catalogue = _catalogue()
gc.collect()
gc.freeze()  # a collection writes to every object that it visits, and so would unshare its page
