"""How a running build is observed and stopped."""

import threading
from dataclasses import field

from modelmake.core.base.frozen import frozen
from modelmake.core.base.text import printable
from modelmake.core.graph.action import Action
from modelmake.core.graph.results import ActionResult, TargetResult


class Listener:
    """Is called from any thread as a build goes. This one only logs notices."""

    def waiting(self, action: Action) -> None:
        """The same work is being done elsewhere."""

    def loading(self, action: Action) -> None:
        """It will start when the libraries that it needs have been imported."""

    def started(self, action: Action, reason: str) -> None: ...

    def progress(self, action: Action, text: str) -> None: ...

    def notice(self, text: str) -> None:
        """A warning about this run alone. Those that are part of a result come with the target."""
        import logging

        logging.getLogger("modelmake").warning("warning: %s", printable(text))

    def moved(self, down: int, up: int) -> None:
        """So many more bytes have come from the remote cache, or gone to it."""

    def ended(self, action: Action, result: ActionResult | None) -> None:
        """It was started or waited for. With no result, it was stopped, voided or done elsewhere."""

    def finished(self, target: TargetResult) -> None: ...


@frozen
class Signals:
    stopped: threading.Event = field(default_factory=threading.Event)
    """No more actions start."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Running ones are killed too."""
