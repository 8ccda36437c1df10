"""The engine: actions, keys, the store, workers and the scheduler. It knows nothing of ML."""
