"""Using a trained policy: exporting it, acting with it, filming it and playing with it."""
