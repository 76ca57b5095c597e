"""Picks the adapter for each seam. Only the chosen one is imported, and none connects until it is used."""

from pathlib import Path

from warmrank_core.errors import WarmrankError
from warmrank_core.settings import Settings
from warmrank_core.storage.seams import Files, Log, Store


def open_files(settings: Settings) -> Files:
    if _on_s3(settings):
        try:
            from warmrank_core.storage.s3_files import S3Files
        except ModuleNotFoundError as error:
            raise WarmrankError(f"a home on S3 needs {error.name}: install Warmrank's s3 extra") from None
        return S3Files(settings.home)
    from warmrank_core.storage.folder_files import FolderFiles

    return FolderFiles(_folder(settings))


def open_log(settings: Settings) -> Log:
    if settings.kafka.bootstrap_servers:
        from warmrank_core.storage.kafka_log import KafkaLog

        return KafkaLog(settings.kafka)
    if settings.kafka.sources:
        raise WarmrankError("kafka.sources names topics, but kafka.bootstrap_servers is not set")
    from warmrank_core.storage.sqlite_log import SqliteLog

    return SqliteLog(_embedded(settings, "log", "kafka.bootstrap_servers"), settings.kafka.topic)


def open_store(settings: Settings) -> Store:
    if settings.redis.url:
        from warmrank_core.storage.redis_store import RedisStore

        return RedisStore(settings.redis.url, settings.redis.prefix)
    from warmrank_core.storage.sqlite_store import SqliteStore

    return SqliteStore(_embedded(settings, "store", "redis.url"))


def _on_s3(settings: Settings) -> bool:
    return settings.home.startswith("s3://")


def _folder(settings: Settings) -> Path:
    scheme, is_url, _ = settings.home.partition("://")
    if is_url:
        raise WarmrankError(f"home must be a folder or an s3:// URL, not a {scheme}:// URL")
    return Path(settings.home).expanduser()


def _embedded(settings: Settings, seam: str, setting: str) -> Path:
    if _on_s3(settings):
        raise WarmrankError(
            f"the embedded {seam} needs a local folder, but home is on S3, which takes Kafka and Redis: "
            f"set {setting}"
        )
    return _folder(settings) / "embedded" / f"{seam}.sqlite"
