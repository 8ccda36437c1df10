"""Keeps the workspace's files out of a download's read set."""

from modelmake.core.tracking.tracker import Tracker


def ignore_workspace() -> None:
    """A download's pin decides its result. A cache, a token or a certificate that it reads here cannot."""
    if tracker := Tracker.current:
        tracker.own_folder(tracker.root)
