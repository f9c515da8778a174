"""GraphML, GEXF, GML and Pajek: files that hold both the edges and the nodes' attributes."""
