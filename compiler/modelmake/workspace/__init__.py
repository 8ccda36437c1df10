"""Settings, rules files and the lock file: all that turns a folder into targets for the engine."""
