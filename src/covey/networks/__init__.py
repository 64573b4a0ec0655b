"""The neural networks: encoders, memories, heads and mixers. Start reading at `network.py`."""
