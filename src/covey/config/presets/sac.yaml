# With one agent, ISAC is SAC.
preset: isac
