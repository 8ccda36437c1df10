"""Works through actions side by side, so that the remote's latency is paid once for many of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from modelmake.core.graph.action import Action

_SIDE_BY_SIDE = 8


def by_depth(actions: Sequence[Action], work: Callable[[Action], None]) -> None:
    """Each of `actions` comes after those that it takes outputs of, and is worked on after them."""
    depths: dict[Action, int] = {}
    levels: defaultdict[int, list[Action]] = defaultdict(list)
    for action in actions:
        depths[action] = max((depths.get(source, 0) for source in action.upstream), default=0) + 1
        levels[depths[action]].append(action)
    threads = ThreadPoolExecutor(_SIDE_BY_SIDE)
    try:
        for depth in sorted(levels):
            list(threads.map(work, levels[depth]))
    finally:
        # On Ctrl-C there is no waiting for a remote that hangs.
        threads.shutdown(wait=False, cancel_futures=True)
