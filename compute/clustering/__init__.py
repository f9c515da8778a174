"""k-means, the block model, model selection and scores."""
