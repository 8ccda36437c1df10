"""Imports torch for a fork server, set up to share the processors with other stages."""

import os

# By default its idle threads spin, and take the time that the stages beside it need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import torch  # noqa: F401
