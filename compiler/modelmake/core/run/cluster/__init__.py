"""Runs actions on a Dask cluster. Messages go through Dask, and blobs through the remote cache."""
