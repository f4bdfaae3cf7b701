"""Compile or load every kernel that a config needs, so that no query waits for one."""

import numpy as np

from stream_nb.events.formats.json_rows import JsonRows
from stream_nb.events.settings import Output, Serving
from stream_nb.model.classes import pack_targets
from stream_nb.model.fields.registry import KINDS
from stream_nb.model.model import Model
from stream_nb.model.recent.blend import Blend
from stream_nb.model.settings import ModelSettings, TenantSettings
from stream_nb.serving.predictor import answer
from stream_nb.transport.partitioning import partitions_for

_EVENTS = 64


def warm_up(settings: ModelSettings, *, dated: bool) -> None:
    """Put a throwaway model with the same fields through everything that a worker does."""
    model = Model(ModelSettings(fields=settings.fields, calibration=settings.calibration, tenants=settings.tenants))
    numbers = range(_EVENTS)
    columns = {name: {name: [field.example(n) for n in numbers]} for name, field in settings.fields.items()}
    targets = pack_targets([n % 2 for n in numbers], None, None)
    model.learn(batch := model.schema.pack(columns), targets._replace(times=np.arange(_EVENTS)) if dated else targets)
    if settings.tenants:
        model.learn(
            batch := model.schema.pack(columns, ["a"] * _EVENTS), pack_targets([n % 3 for n in numbers], None, None)
        )
    model.calibrate()
    model.learn(batch.part(0, 1), targets.part(0, 1))  # Between refits, some fields learn by other kernels.
    if dated:  # Whatever the fit made of these few events, every kernel of the blend is to run.
        recent = {name: [1.0, 1.0] for name in (model.fields[at].name for at in settings.fields_with_their_own_paths())}
        model.recent.blend = Blend(long_term={}, intercepts=1.0, recent=recent, confusions=[("0", "1", 1.0)])
        model.build_scorer()
        model.learn(batch, targets._replace(times=np.arange(_EVENTS)))
    partitions_for([b"key"], 1)
    rows = JsonRows(1)
    rows.add_same(b"{}")
    rows.each()
    Model.from_state(model.state()).build_scorer().winners(batch)
    answer(model.build_scorer(), Serving(output=Output(explain=1)), [{}] * _EVENTS, batch)


def steps_for_everything() -> list[tuple[str, ModelSettings]]:
    """Settings that between them use every kernel, each with a title. The last must be `dated`."""
    by_kind = {
        name: {f"{name}{number}": variant for number, variant in enumerate(kind.variants())}
        for name, kind in KINDS.items()
    }
    every_field = {name: field for fields in by_kind.values() for name, field in fields.items()}
    whole = ModelSettings(fields=every_field, tenants=TenantSettings(path="tenant", pool=True))
    steps = [(f"{name} fields", ModelSettings(fields=fields)) for name, fields in by_kind.items()]
    return [*steps, ("tenants and the recent memory", whole)]
