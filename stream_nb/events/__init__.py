"""Events on the wire: bytes to checked batches, and probabilities to predictions."""
