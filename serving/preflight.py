"""What must hold before a server starts, checked once so that a mistake is one clear error."""

from registry.registry import Registry
from serving.access import Access
from warmrank_core.examples.manifest import manifests
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_log, open_store


def check_before_serving(settings: Settings) -> None:
    """Kafka and Redis need not be up, but the data must be in a format that can be read."""
    Access(settings.serving)
    files = open_files(settings)
    open_store(settings)
    open_log(settings)
    manifests(files).head()
    Registry(files).state()
