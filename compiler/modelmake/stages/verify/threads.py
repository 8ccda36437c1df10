"""The threads of a check. Its two sides run at the same time, on half of the action's threads each.

Threads that share one small operator lose a third of their time in waking each other, and two models do not.
"""

from modelmake.core.worker.job import thread_share

LARGE = 128 << 20
"""The size of a model whose operators keep all threads busy, and whose memory is worth saving."""


def side_threads(model_size: int) -> int:
    """The threads for one side of a check, or 0 for the library's own default."""
    threads = thread_share()
    return threads if model_size >= LARGE else (threads + 1) // 2
