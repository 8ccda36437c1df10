"""This machine's storage: blobs, bundles and records, and a checkout's index."""
