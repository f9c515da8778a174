"""Inputs and exports at `s3://`, `gs://` and `https://` addresses."""
