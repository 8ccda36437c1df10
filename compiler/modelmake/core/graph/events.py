"""The events that a running build reports, and the signals that stop it."""

import threading
from dataclasses import field

from modelmake.core.base.frozen import frozen
from modelmake.core.base.text import printable
from modelmake.core.graph.action import Action
from modelmake.core.graph.results import ActionResult, TargetResult


class Listener:
    """Receives a build's events, from any thread. This base class only logs notices."""

    def waiting(self, action: Action) -> None:
        """The action waits, since another build is doing the same work."""

    def loading(self, action: Action) -> None:
        """The action waits for its libraries to be imported."""

    def started(self, action: Action, reason: str) -> None: ...

    def progress(self, action: Action, text: str) -> None: ...

    def notice(self, text: str) -> None:
        """A warning about this run alone. Warnings that are part of a result come with the target."""
        import logging

        logging.getLogger("modelmake").warning("warning: %s", printable(text))

    def moved(self, down: int, up: int) -> None:
        """This many more bytes have been downloaded from the remote cache, and uploaded to it."""

    def ended(self, action: Action, result: ActionResult | None) -> None:
        """An action that missed the cache is over. It has no result if it was stopped, or done elsewhere."""

    def finished(self, target: TargetResult) -> None: ...


@frozen
class Signals:
    """The two ways to stop a build."""

    stopped: threading.Event = field(default_factory=threading.Event)
    """Once it is set, no more actions start."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Once it is set, running actions are killed."""
