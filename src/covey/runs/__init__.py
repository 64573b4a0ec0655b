"""The run folder: its format, its migrations, and reading it."""
