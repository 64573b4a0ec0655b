"""From presets, files and overrides to the settings of an experiment."""
