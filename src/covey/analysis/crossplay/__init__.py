"""Cross-play: how agents that were trained apart do together, or against each other."""
