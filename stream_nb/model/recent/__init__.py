"""The recent memory: the latest labels by their own times, and how much they count beside the rest."""
