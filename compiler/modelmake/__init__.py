"""A build system for ML model artifacts."""
