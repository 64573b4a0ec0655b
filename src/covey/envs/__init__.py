"""The environment protocol, the built-in tasks and adapters for other suites."""
