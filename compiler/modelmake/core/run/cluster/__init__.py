"""Runs actions on a Dask cluster. Orders and reports go through Dask, and blobs through the remote cache."""
