"""The HTTP port: health, metrics and `POST /predict`."""
