"""The threads of a check. Each side of a small model's check gets half of the action's.

Threads that share one small operator lose a third of their time in waking each other, and two models do not.
An ONNX artifact runs beside its source. Other formats take turns with it, but the source keeps its share,
since its results depend on that and are shared between checks.
"""

from modelmake.core.worker.job import thread_share

LARGE = 128 << 20
"""The size of a model whose operators keep all threads busy, and whose memory is worth saving."""


def side_threads(model_size: int) -> int:
    """The threads for one side of a check, or 0 for the library's own default."""
    threads = thread_share()
    return threads if model_size >= LARGE else (threads + 1) // 2
