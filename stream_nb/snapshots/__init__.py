"""Models at rest: the file format, what a model has read, and where snapshots are kept."""
