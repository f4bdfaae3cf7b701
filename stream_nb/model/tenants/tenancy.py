"""A model's tenants: their events, and when each one's profile is made again."""

import math
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stream_nb.model.calibration.budget import MOST_VALUES_HELD, has_outgrown
from stream_nb.model.calibration.sample import Entries
from stream_nb.model.calibration.trials import only_copies
from stream_nb.model.classes import Classes
from stream_nb.model.kernels import Ints
from stream_nb.model.labels import natural_order
from stream_nb.model.schema import Schema
from stream_nb.model.scoring.profiles import Block, Profiles, SharedClasses, TenantScorer
from stream_nb.model.scoring.scorer import ActiveClasses, Scorer
from stream_nb.model.scoring.tokens import Tokens
from stream_nb.model.settings import ModelSettings
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tenants.store import Mention, TenantStore, rows_of
from stream_nb.model.tenants.training import Examples, fit_profile

# A profile is due once this share of its tenant's events has changed.
_STALE_SHARE = 1 / 32
_ANCHORS, _MOST_COPIES = 48, 500
# A tenant is answered with this many classes of its own at most: those with the most labels.
MOST_OWN_CLASSES = 256
# Tenants are fitted together until their events have this many bytes.
_BYTES_TOGETHER = 2**19
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Tenancy:
    """When a profile is made depends on its own tenant and on the shared model, and on no other tenant."""

    def __init__(self, settings: ModelSettings) -> None:
        self.pool = bool(settings.tenants and settings.tenants.pool)
        self.store = TenantStore(settings.limits.tenant_bytes)
        self.classes = Classes()
        self._fields, self._profiles = settings.fields_with_their_own_paths(), Profiles()
        # The shared model's changes when every profile was last asked for, and those that are still to be made.
        self._shared_changes, self._wanted = 0, set[str]()
        self._shared_classes: tuple[ActiveClasses, int, SharedClasses] | None = None

    def is_stale(self, shared_changes: int) -> bool:
        return bool(self.store.changed) or shared_changes != self._shared_changes

    def is_due(self, shared_changes: int) -> bool:
        return self._has_outgrown(shared_changes) or any(map(self._is_due, self.store.changed))

    def _has_outgrown(self, shared_changes: int) -> bool:
        return shared_changes > self._shared_changes and has_outgrown(self._shared_changes, shared_changes)

    def _is_due(self, name: str) -> bool:
        tenant = self.store.tenants.get(name)
        return tenant is None or tenant.changes >= _STALE_SHARE * len(tenant.events)

    def ask_for_profiles(self, shared_changes: int, *, only_due: bool, most_events: float = math.inf) -> None:
        """They are made by the next `update`. Once they have `most_events`, the others are left for another time."""
        store = self.store
        if self._has_outgrown(shared_changes) if only_due else shared_changes != self._shared_changes:
            self._shared_changes = shared_changes
            store.changed.update(store.tenants)
            for each in store.tenants.values():
                each.changes = len(each.events)
        for name in list(filter(self._is_due, store.changed) if only_due else store.changed):
            if tenant := store.tenants.get(name):
                if most_events <= 0:
                    continue
                tenant.changes, most_events = 0, most_events - len(tenant.events)
            self._wanted.add(name)
            store.changed.remove(name)

    @property
    def needs_update(self) -> bool:
        return bool(self._wanted)

    def update(self, scorer: Scorer, schema: Schema, sample: Entries | None) -> None:
        anchors, made = self._anchors(scorer, sample), []
        for together in self._in_groups(scorer):
            made.append((self._fit(together, scorer, schema, anchors), list(together)))
        self._profiles, self._wanted = self._profiles.replaced(self._wanted, made), set()

    def scorer(self, active: ActiveClasses) -> TenantScorer:
        if (
            not self._shared_classes
            or self._shared_classes[0] is not active
            or self._shared_classes[1] != len(self.classes.names)
        ):
            for name in active.names:
                self.classes.admit(name, "bool")  # The type that any other replaces.
            self._shared_classes = active, len(self.classes.names), SharedClasses.of(active.names, self.classes.numbers)
        return TenantScorer(self._profiles, self._shared_classes[2], self._fields, self.classes, self.pool)

    def _tokens(self, bags: Sequence[Bags]) -> Tokens:
        return Tokens.of([bags[at] for at in self._fields])

    def _anchors(self, scorer: Scorer, sample: Entries | None) -> Examples:
        """The events of the shared sample with the smallest hashes."""
        if sample is None or not len(scorer.bias):
            nothing = Bags(np.zeros(1, np.int64), np.zeros(0, np.uint64))
            return Examples(Tokens.of([nothing]), np.zeros((0, len(scorer.bias))))
        rows = np.flatnonzero(sample.weights > 0)
        rows = rows[np.unique(sample.hashes[rows], return_index=True)[1][:_ANCHORS]]
        bags = sample.take(rows).bags
        return Examples(self._tokens(bags), scorer.sample_probabilities(bags))

    def _in_groups(self, scorer: Scorer) -> Iterator[dict[str, list[Mention]]]:
        """The labels that stand, of each tenant that is wanted and has any, in an order that only they decide."""
        shared, together, size = set(scorer.classes.names), dict[str, list[Mention]](), 0
        for name in self._wanted & self.store.tenants.keys():
            mentions = [mention for mention in self.store.tenants[name].mentions() if mention.weight > 0]
            own = Counter(mention.label for mention in mentions if mention.label not in shared)
            if len(own) > MOST_OWN_CLASSES:
                kept = shared.union(sorted(own, key=lambda label: (-own[label], label))[:MOST_OWN_CLASSES])
                mentions = [mention for mention in mentions if mention.label in kept]
            mentions.sort(key=lambda mention: (zlib.crc32(mention.content + mention.label.encode()), mention))
            if mentions := mentions[: MOST_VALUES_HELD // max(len(shared) + min(len(own), MOST_OWN_CLASSES), 1)]:
                together[name] = mentions
                size += sum(len(mention.content) for mention in mentions) + len(shared) * len(mentions)
            if size > _BYTES_TOGETHER:
                yield together
                together, size = {}, 0
        if together:
            yield together

    def _examples(
        self, mentions: Sequence[Mention], scorer: Scorer, schema: Schema, columns: dict[str, int]
    ) -> Examples:
        """A pooled model has learned these very events, so each is scored as if it had not."""
        batch, bags, shared = schema.unpack(rows_of(mention.content for mention in mentions)), [], []
        for rows, items in scorer.encoded(batch, even_with_no_class=True):
            count = rows.stop - rows.start
            bags.append(
                [field.bags(part).take(np.arange(count)) for field, part in zip(scorer.fields, items, strict=True)]
            )
            if not columns:
                shared.append(np.zeros((count, 0)))
            elif self.pool:
                for of_field in bags[-1]:
                    of_field.sort_rows(np.arange(count))
                found = np.array([(columns.get(m.label, 0), m.weight * (m.label in columns)) for m in mentions[rows]])
                left_out = [only_copies(of_field, found[:, 0].copy(), found[:, 1].copy()) for of_field in bags[-1]]
                shared.append(scorer.sample_probabilities(bags[-1], left_out))
            else:
                shared.append(scorer.score(items, None))
        return Examples(self._tokens(list(map(Bags.joined, zip(*bags, strict=True)))), np.concatenate(shared))

    def _fit(self, together: dict[str, list[Mention]], scorer: Scorer, schema: Schema, anchors: Examples) -> Block:
        active, numbers = scorer.classes.names, self.classes.numbers
        class_tokens, shared_columns = (
            self.scorer(scorer.classes).classes.tokens,
            {name: at for at, name in enumerate(active)},
        )
        examples = self._examples(
            [m for mentions in together.values() for m in mentions], scorer, schema, shared_columns
        )
        shared_numbers, start, blocks = np.array([numbers[name] for name in active], np.int32), 0, []
        for mentions in together.values():
            labelled = sorted({mention.label for mention in mentions}, key=natural_order)
            own = {name: len(active) + at for at, name in enumerate(n for n in labelled if n not in shared_columns)}
            columns = np.array([shared_columns.get(m.label, own.get(m.label)) for m in mentions], np.int64)
            of_columns = (
                np.append(shared_numbers, [numbers[name] for name in own]).astype(np.int32) if own else shared_numbers
            )
            of_labels, labels = (
                np.array([numbers[name] for name in labelled], np.int32),
                sum(m.weight for m in mentions),
            )
            copies = _with_copies(mentions) if labels > len(mentions) else np.arange(len(mentions))
            rows, columns, start = start + copies, columns[copies], start + len(mentions)
            blocks.append(fit_profile(examples, rows, columns, anchors, class_tokens, of_columns, of_labels, labels))
        return Block.joined(blocks)

    def state(self, statistics: dict[str, Any]) -> dict[str, Any]:
        """All but its `statistics`."""
        names = sorted({name for tenant in statistics.values() for name in tenant["classes"]})
        return self.store.state() | {
            "label_types": {name: self.classes.types[self.classes.numbers[name]] for name in names}
        }


def _with_copies(mentions: Sequence[Mention]) -> Ints:
    """Each one's position as often as its weight, or in proportion to that if they are too many, in a mixed order."""
    weights = np.array([mention.weight for mention in mentions], np.float64)
    copies = np.ceil(weights * min(1, (len(weights) + _MOST_COPIES) / weights.sum())).astype(np.int64)
    positions = np.repeat(np.arange(len(weights)), copies)
    return positions[np.argsort(np.arange(len(positions)) * _GOLDEN_RATIO % 1, kind="stable")]
