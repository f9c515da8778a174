"""S3GC (Devvrit et al. 2022): a one-layer encoder, trained so that a walk ends up near its start."""
