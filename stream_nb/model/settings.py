"""What a model is made of: frozen values, checked when they are built."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import force_setattr, replace

from stream_nb.model.fields.base import FieldSettings
from stream_nb.model.fields.registry import *  # noqa: F403 - pickled models name their kinds in this module
from stream_nb.model.fields.registry import AnyField
from stream_nb.model.labels import Label, label_text
from stream_nb.model.limits import Limits
from stream_nb.model.rules import NEWEST_RULES, class_name
from stream_nb.settings import Settings, require, require_one_of, require_whole

Calibration = Literal["weights", "sigmoid", "isotonic", "none"]
Priors = Literal["events", "uniform", "proportional"] | dict[str, float]


class TenantSettings(Settings, frozen=True, kw_only=True):
    """A label with no tenant teaches the shared model. With `pool`, every label does."""

    path: str
    pool: bool = False

    def __post_init__(self) -> None:
        require(self.path and isinstance(self.path, str), "path", "a dotted path", self.path)


class ModelSettings(Settings, frozen=True, kw_only=True):
    """Without `rules`, a stored model keeps its own and a new one gets the newest."""

    fields: dict[str, AnyField]
    priors: Priors = "events"
    classes: tuple[Any, ...] | None = None
    calibration: Calibration = "weights"
    limits: Limits = Limits()
    rules: int | None = None
    aliases: dict[str, str] = {}
    tenants: TenantSettings | None = None

    def __post_init__(self) -> None:
        require(self.fields, "fields", "a table of at least one field", self.fields)
        for name, field in self.fields.items():
            named = isinstance(name, str) and isinstance(field, FieldSettings)
            require(named, f"fields.{name}", "a field such as Multinomial()", field)
        require_one_of("calibration", self.calibration, "weights", "sigmoid", "isotonic", "none")
        if self.rules is not None:
            require_whole("rules", self.rules, 1, NEWEST_RULES)
        force_setattr(self, "aliases", self._resolved_aliases())
        for name in (*(self.classes or ()), *(self.priors if isinstance(self.priors, dict) else ())):
            new = self.aliases.get(self._class_name(name))
            require(new is None, "classes and priors", f"given under the new name, {new!r}", name)
        if self.classes is not None:
            require(self.classes, "classes", "a list of at least one label", self.classes)
            force_setattr(self, "classes", tuple(sorted(set(map(self._class_name, self.classes)))))
        if isinstance(self.priors, dict):
            self._check_given_priors(self.priors)
            return
        require_one_of("priors", self.priors, "events", "uniform", "proportional")
        if self.priors == "proportional":
            texts = any(field.takes == "text" for field in self.fields.values())
            require(texts, "priors", "another kind in a model with no text field", self.priors)

    def _class_name(self, label: object) -> str:
        """Until the rules are known, it stays as it was spelled."""
        return class_name(label_text(label), self.rules or 1)

    def _resolved_aliases(self) -> dict[str, str]:
        """Each old name leads straight to its last."""
        given = {self._class_name(old): self._class_name(new) for old, new in self.aliases.items()}
        resolved = {}
        for old in sorted(given):
            passed = [old]
            while (new := given.get(passed[-1])) is not None:
                require(new not in passed, "aliases", "free of circles", [*passed, new])
                passed.append(new)
            resolved[old] = passed[-1]
        return resolved

    def class_for(self, name: str) -> str:
        return self.aliases.get(name, name)

    def or_rules(self, rules: int | None) -> ModelSettings:
        """These settings, with those rules if they name none."""
        if self.rules is not None:
            return self
        keys: dict[str, Any] = msgspec.structs.asdict(self) | {"rules": rules or NEWEST_RULES}
        return ModelSettings(**keys)

    @property
    def undecided(self) -> list[str]:
        """The fields that leave a setting to a stored model, or to the first events that are learned."""
        return [name for name, field in self.fields.items() if field.undecided]

    def following(self, stored: ModelSettings) -> ModelSettings:
        """These settings, with a stored model's wherever they leave the choice open."""
        fields = dict(self.fields)
        for name in self.undecided:
            if type(theirs := stored.fields.get(name)) is type(fields[name]):
                fields[name] = replace(fields[name], **{key: getattr(theirs, key) for key in fields[name].undecided})
        return replace(self, fields=fields).or_rules(stored.rules)

    def decided_by(self, columns: Mapping[str, Mapping[str, Any]]) -> ModelSettings:
        """These settings, with what the values of each field show wherever they leave the choice open."""
        decided = {name: self.fields[name].decided_by(columns[name]) for name in self.undecided}
        return replace(self, fields=self.fields | decided)

    def _check_given_priors(self, given: dict[Any, float]) -> None:
        priors: dict[Label, float] = {self._class_name(label): share for label, share in given.items()}
        require(len(priors) == len(given), "priors", "given once for each class", given)
        for label, share in priors.items():
            require(0 < share <= 1, f"priors.{label}", "above 0 and at most 1", share)
        total = math.fsum(priors.values())
        require(abs(total - 1) <= 1e-6, "priors", "shares that add up to 1", total)
        if self.classes is not None:
            require(set(priors) == set(self.classes), "priors", "given for the classes", given)
        force_setattr(self, "priors", priors)

    @property
    def named_classes(self) -> tuple[str, ...] | None:
        """The classes that the settings list, in `classes` or in given priors."""
        return self.classes or (tuple(self.priors) if isinstance(self.priors, dict) else None)

    def paths(self, name: str) -> tuple[str, ...]:
        """Where the named field's values are in an event."""
        path = self.fields[name].path
        if path is None:
            return (name,)
        return (path,) if isinstance(path, str) else path

    def fields_with_their_own_paths(self) -> list[int]:
        """By position in the order of names. Of several that read the same paths, only the first is among them."""
        paths = list(map(self.paths, sorted(self.fields)))
        return [at for at, read in enumerate(paths) if read not in paths[:at]]

    def counting_differences(self, other: ModelSettings, *, paths: bool) -> list[str]:
        """Name each setting under which `other` would count the same events differently."""
        if self.fields.keys() != other.fields.keys():
            return [f"the fields are {sorted(self.fields)}, not {sorted(other.fields)}"]
        differences = []
        if self.rules and other.rules and self.rules != other.rules:
            differences.append(f"model.rules is {self.rules}, not {other.rules}")
        ours, theirs = (each.tenants and (each.tenants.pool, paths and each.tenants.path) for each in (self, other))
        if ours != theirs:
            differences.append(
                f"[tenants] is {msgspec.to_builtins(self.tenants)}, not {msgspec.to_builtins(other.tenants)}"
            )
        differences += [
            f"model.aliases makes {old!r} one class with {new!r}"
            for old, new in self.aliases.items()
            if other.class_for(old) != other.class_for(new)
        ]
        for name, field in self.fields.items():
            twin = other.fields[name]
            keys = set(field.__struct_fields__) - {"path", *field.scoring_only, *field.undecided, *twin.undecided}
            pairs = {
                key: (getattr(field, key), getattr(twin, key))
                for key in (sorted(keys) if field.kind == twin.kind else ["kind"])
            }
            if paths:
                pairs["path"] = (list(self.paths(name)), list(other.paths(name)))
            differences += [
                f"model.fields.{name}.{key} is {first!r}, not {second!r}"
                for key, (first, second) in pairs.items()
                if first != second
            ]
        return differences


def stored_settings(stored: dict[str, Any]) -> ModelSettings:
    """From a model's state. Format 1 named no rules, and counted by the first."""
    return msgspec.convert(stored, ModelSettings).or_rules(1)
