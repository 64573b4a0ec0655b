"""Encoders, memories, heads and mixers, and the policy made of them."""
