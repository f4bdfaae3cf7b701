"""Bounds on an event and on a model."""

from stream_nb.settings import Settings, require_whole

MAX_CLASSES = 32_000  # Tables number classes in 16 bits.


class Limits(Settings, frozen=True, kw_only=True):
    """Bounds on one event (past them it is invalid) on the model (learning pauses) and on a tenant (it is sampled)."""

    event_bytes: int = 1_000_000
    event_depth: int = 100
    event_features: int = 10_000
    classes: int = 10_000
    ngrams: int = 20_000_000
    features: int = 50_000
    categories: int = 5_000_000
    model_bytes: int = 4_000_000_000
    tenant_bytes: int = 400_000_000

    def __post_init__(self) -> None:
        ceilings = {
            "event_bytes": 2**24,
            "event_depth": 200,
            "event_features": 500_000,
            "classes": MAX_CLASSES,
            "ngrams": 500_000_000,
            "features": 500_000,
            "categories": 500_000_000,
            "model_bytes": 2**40,
            "tenant_bytes": 2**40,
        }
        for name, ceiling in ceilings.items():
            require_whole(name, getattr(self, name), 1, ceiling)
