"""Settings, rules files and the lock file: all that turns a folder into goals for the engine."""
