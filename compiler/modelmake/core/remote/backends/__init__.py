"""The kinds of place that can hold a remote cache: a folder, an HTTP server or an S3 bucket."""
