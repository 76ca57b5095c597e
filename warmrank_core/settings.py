"""Every setting and its one default. docs/settings.md says what each is for."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]
EventKind = Literal["query", "impression", "action", "item", "user"]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class JoinSettings(Section, frozen=True):
    window_s: Positive = 600
    settle_s: NonNegative = 5
    skew_s: NonNegative = 30
    max_load_wait_s: NonNegative = 300
    positive_actions: tuple[str, ...] = ()


class RaySettings(Section, frozen=True):
    address: str | None = None
    shards: Count | None = None


class ProfileSettings(Section, frozen=True):
    enabled: bool = True
    history_length: Annotated[int, Meta(ge=1, le=1000)] = 30
    half_life_days: Annotated[float, Meta(ge=0.1, le=1e5)] = 7
    idle_days: Positive = 90


class RetentionSettings(Section, frozen=True):
    days: Positive = 30
    rollback_targets: Count = 3
    grace_s: NonNegative = 600


class FileSettings(Section, frozen=True):
    label: str | None = None
    rename: dict[str, str] = {}
    ignore: tuple[str, ...] = ()
    types: dict[str, Literal["category", "number", "list"]] = {}
    time_format: str | None = None


class KafkaSource(Section, frozen=True):
    topic: str
    event: EventKind | None = None
    start: Literal["earliest", "latest"] = "earliest"
    rename: dict[str, str] = {}
    time_format: str | None = None


class KafkaSettings(Section, frozen=True):
    bootstrap_servers: str | None = None
    topic: str = "warmrank-events"
    group_id: str = "warmrank"
    sources: tuple[KafkaSource, ...] = ()
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: str | None = None
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    api_version: str | None = None


class RedisSettings(Section, frozen=True):
    url: str | None = None
    prefix: str = "warmrank:"


class DeclaredFeature(Section, frozen=True):
    kind: Literal["category", "text", "number"] | None = None
    hash_buckets: Count | None = None
    scale: Literal["quantile", "minmax"] = "quantile"
    boundaries: tuple[float, ...] = ()
    embedding_dim: Count | None = None
    embeddings: str | None = None
    trainable: bool = True


class FeatureSettings(Section, frozen=True):
    declare: dict[str, DeclaredFeature] = {}
    ignore: tuple[str, ...] = ()
    crosses: tuple[tuple[str, ...], ...] = (("history", "item_id"),)
    max_proposed_crosses: Annotated[int, Meta(ge=0)] = 8
    min_count: Count = 5
    expire_after_examples: Count = 20_000_000
    max_rows: Count = 10_000_000


class ModelSettings(Section, frozen=True):
    preset: Literal["paper"] | None = None
    kind: Literal["joint", "wide", "deep"] = "joint"
    hidden: Annotated[tuple[Count, ...], Meta(min_length=1)] = (256, 128, 64)
    embedding_dim: Count = 16
    embedding_rule: Positive | None = None
    factorisation_machine: bool = False
    carry_layers: bool = True
    action_weights: dict[str, Positive] = {}
    negative_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    wide_learning_rate: Positive = 0.02
    cross_learning_rate: Positive = 0.15
    wide_l1: NonNegative = 2.0
    wide_l2: NonNegative = 1.0
    embedding_learning_rate: Positive = 0.1
    layer_learning_rate: Positive = 0.02
    memory_runs: Count = 16
    batch_size: Count | None = None
    seed: int = 0


class TrainerSettings(Section, frozen=True):
    interval_s: NonNegative = 30
    timeout_s: Positive = 3600
    threads: Count = 1
    workers: Count = 1
    host: str | None = None
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    challenger_every: Count = 20
    max_scratch_requests: Count = 2_000_000
    variants: dict[str, dict[str, Any]] = {}


class GateSettings(Section, frozen=True):
    min_requests: Count = 500
    min_positives: Count = 400
    max_holdout_requests: Count = 20_000
    max_loss_rise: Positive = 0.005
    max_latency_ms: Positive = 10
    shift_lasts_s: Positive = 3 * 3600
    stall_s: Positive = 6 * 3600
    canary_share: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    canary_users: Count = 2000


class ServingSettings(Section, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    workers: Count = 1
    threads: Count | None = None
    cache_mb: Count = 1024
    int8: bool = True
    token: str | None = None
    admin_token: str | None = None
    allow_no_token: bool = False


class RetrievalSettings(Section, frozen=True):
    candidates: Annotated[int, Meta(ge=1, le=5000)] = 400
    explore_share: Share = 0.05
    exclude_history: bool = True


class MonitoringSettings(Section, frozen=True):
    webhook_url: str | None = None
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    metrics_port: Annotated[int, Meta(ge=1, le=65535)] | None = None


class Settings(Section, frozen=True):
    home: str = "warmrank-data"
    url: str | None = None
    join: JoinSettings = JoinSettings()
    profiles: ProfileSettings = ProfileSettings()
    retention: RetentionSettings = RetentionSettings()
    files: FileSettings = FileSettings()
    kafka: KafkaSettings = KafkaSettings()
    redis: RedisSettings = RedisSettings()
    ray: RaySettings = RaySettings()
    features: FeatureSettings = FeatureSettings()
    model: ModelSettings = ModelSettings()
    trainer: TrainerSettings = TrainerSettings()
    gate: GateSettings = GateSettings()
    serving: ServingSettings = ServingSettings()
    retrieval: RetrievalSettings = RetrievalSettings()
    monitoring: MonitoringSettings = MonitoringSettings()
