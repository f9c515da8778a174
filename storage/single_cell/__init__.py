"""AnnData, in memory and as `.h5ad` files. Its cells are the nodes, and `obs_names` are their ids."""
