"""The neural networks: encoders, memories, heads and critics. Start reading at `network.py`."""
