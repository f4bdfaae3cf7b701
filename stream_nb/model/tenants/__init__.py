"""Tenants: each one's labels, and the corrections to the shared model that are worked out from them."""
