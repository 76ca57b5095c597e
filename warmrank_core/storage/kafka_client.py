"""What Kafka's producer and consumer share: the settings, the way to connect and the wording of a failure."""

from typing import Any

from kafka.errors import KafkaError
from kafka.net.compat import KafkaNetClient

from warmrank_core.errors import UnavailableError
from warmrank_core.settings import KafkaSettings

TIMEOUT_MS = 4000
# An unreadable certificate is an OSError, and a bad topic name or address a ValueError.
FAILURES = (KafkaError, OSError, ValueError)


def connect(kind: Any, settings: KafkaSettings, **options: object) -> Any:
    """A `KafkaProducer` or `KafkaConsumer` that has reached the cluster."""
    networks = []

    def network(**config: object) -> Any:
        networks.append(KafkaNetClient(**config))
        # Left to itself, a client that is told the broker's version would look for a broker for ever.
        networks[-1].check_version(timeout_ms=TIMEOUT_MS)
        return networks[-1]

    try:
        return kind(
            bootstrap_servers=[server.strip() for server in (settings.bootstrap_servers or "").split(",")],
            client_id="warmrank",
            api_version=tuple(map(int, settings.api_version.split("."))) if settings.api_version else None,
            security_protocol=settings.security_protocol,
            sasl_mechanism=settings.sasl_mechanism,
            sasl_plain_username=settings.sasl_username,
            sasl_plain_password=settings.sasl_password,
            ssl_cafile=settings.ssl_cafile,
            ssl_certfile=settings.ssl_certfile,
            ssl_keyfile=settings.ssl_keyfile,
            reconnect_backoff_max_ms=1000,
            metrics_enabled=False,
            kafka_client=network,
            **options,
        )
    except BaseException:
        # A constructor that fails would leave its sockets and thread behind.
        for abandoned in networks:
            abandoned.close()
        raise


def unavailable(settings: KafkaSettings, attempt: str, cause: object) -> UnavailableError:
    return UnavailableError(
        f"Kafka at {settings.bootstrap_servers} is unavailable: cannot {attempt}: {cause}"
    )
