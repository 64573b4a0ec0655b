"""Running on devices: the mesh of seeds and shards, clusters, and compiling with a cache."""
