"""The Python interface: a river classifier around the model."""
