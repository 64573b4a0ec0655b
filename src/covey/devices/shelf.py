from covey.devices.executables import ExecutableCache as Shelf  # noqa: F401
