"""Pictures for videos: `scenes.py` draws the state, and `views.py` draws the observations."""
