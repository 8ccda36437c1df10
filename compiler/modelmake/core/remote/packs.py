"""Groups small blobs into packs, so that changing one blob changes only the packs beside it."""

from collections.abc import Iterator, Sequence

from modelmake.core.store.bundle import Blob

_LARGEST_PACK = 999_999
_SMALLEST_LIMIT = 256 << 10
# A small model gets small packs, or one new tensor would send a large share of it again.
_PACKS_IN_A_BUNDLE = 32


def group(blobs: Sequence[Blob], bundle_size: int) -> Iterator[Sequence[Blob]]:
    """Put each large blob alone, and small ones with their neighbours, which tend to change together."""
    limit = min(max(bundle_size // _PACKS_IN_A_BUNDLE, _SMALLEST_LIMIT), _LARGEST_PACK)
    yield from ([blob] for blob in blobs if blob.size > limit // 2)
    runs = [[blob for blob in blobs if blob.size <= limit // 2]]
    while runs:
        run = runs.pop()
        if sum(blob.size for blob in run) > limit:
            # Cut at the highest hash, not at a fixed size, so that an insertion moves no later cut.
            cut = run.index(max(run[1:]))
            runs += [run[cut:], run[:cut]]
        elif run:
            yield run
