"""Naive Bayes over column batches. Knows nothing of Kafka, files or config syntax."""
