"""What the report shows: a 2-D layout, cluster profiles and the loss curve."""
