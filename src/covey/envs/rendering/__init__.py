"""Pictures of environments, for videos."""
