"""What `inspect` says of a snapshot."""

from typing import Any

from stream_nb.model.digest import digest_of
from stream_nb.model.labels import natural_order
from stream_nb.snapshots.format import Stored
from stream_nb.snapshots.naming import name_of


def summarise(stored: Stored) -> dict[str, Any]:
    """It builds no model, so it is quick however large the snapshot."""
    state, coverage = stored.state, stored.coverage
    classes = state["statistics"]["classes"]
    tenants, of_tenants = state["statistics"].get("tenants", {}), state.get("tenants") or {"erased": [], "ceilings": {}}
    by_tenant: dict[str, dict[str, Any]] = {
        name: {
            "labels_learned": sum(tenant["classes"].values()),
            "classes": {label: tenant["classes"][label] for label in sorted(tenant["classes"], key=natural_order)},
            "full": name in of_tenants["ceilings"],
        }
        for name, tenant in tenants.items()
    }
    unpooled = [] if stored.settings.tenants and stored.settings.tenants.pool else by_tenant.values()
    digest, (changes, at_fit) = digest_of(state["statistics"]), state["changes"]
    stale = changes != at_fit and stored.settings.calibration != "none" and not state["imported"]
    return {
        "model": name_of(stored.settings, stored.serving, coverage or digest, stale=stale),
        "digest": digest,
        "labels_learned": sum(classes.values()) + sum(tenant["labels_learned"] for tenant in unpooled),
        "classes": {name: classes[name] for name in sorted(classes, key=natural_order)},
        "tenants": by_tenant,
        "erased_tenants": len(of_tenants["erased"]),
        "calibrated": state["calibrator"] is not None,
        "imported": state["imported"],
        "topic": coverage.topic if coverage else None,
        "offsets": coverage.next_offsets if coverage else {},
        "ranges": coverage.spans if coverage else {},
        "gaps": coverage.gaps() + coverage.accepted_gaps if coverage else [],
        "rejected": coverage.rejected if coverage else {},
        "settings": state["settings"] | {"rules": stored.settings.rules},
    }
