"""The running worker, and replay."""
