"""Works through actions side by side, so that the remote's latency is paid once for many of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from modelmake.core.action import Action

_SIDE_BY_SIDE = 8


def in_waves(actions: Sequence[Action], work: Callable[[Action], None]) -> None:
    """Each of `actions` comes after those that it takes outputs of, and is worked on after them."""
    depths: dict[Action, int] = {}
    waves: defaultdict[int, list[Action]] = defaultdict(list)
    for action in actions:
        depths[action] = max((depths.get(source, 0) for source in action.upstream), default=0) + 1
        waves[depths[action]].append(action)
    threads = ThreadPoolExecutor(_SIDE_BY_SIDE)
    try:
        for depth in sorted(waves):
            list(threads.map(work, waves[depth]))
    finally:
        # On Ctrl-C there is no waiting for a remote that hangs.
        threads.shutdown(wait=False, cancel_futures=True)
