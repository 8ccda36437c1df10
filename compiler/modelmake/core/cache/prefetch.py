"""Looks up actions in parallel, so that the remote's latency is paid once for many of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from modelmake.core.graph.action import Action

_THREADS = 8


def by_depth(actions: Sequence[Action], work: Callable[[Action], None]) -> None:
    """Call `work` on each action, after those upstream of it. `actions` are in topological order."""
    depths: dict[Action, int] = {}
    levels: defaultdict[int, list[Action]] = defaultdict(list)
    for action in actions:
        depths[action] = max((depths.get(source, 0) for source in action.upstream), default=0) + 1
        levels[depths[action]].append(action)
    threads = ThreadPoolExecutor(_THREADS)
    try:
        for depth in sorted(levels):
            list(threads.map(work, levels[depth]))
    finally:
        # On Ctrl-C, do not wait for a remote that hangs.
        threads.shutdown(wait=False, cancel_futures=True)
