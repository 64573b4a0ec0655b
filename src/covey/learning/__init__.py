"""What algorithms are made of. `covey.extend` is its public face."""
