"""The kernels of the support code, which serve every copy."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Family: TypeAlias = Literal[
    "words",
    "gather",
    "rows",
    "compact",
    "tiles",
    "packs",
    "quads",
    "planes",
    "batch",
    "inline_batch",
    "elements",
    "wide",
]
TILED_FAMILIES: tuple[Family, ...] = ("tiles", "packs", "quads", "planes")
"""Those that go through shared memory."""

BLOCK_THREADS = 256
"""`kBlockThreads` of support/common/walk.h."""
RANKS = (1, 2, 3, 4, 6, 8, 32)
"""`kKernelRanks` of support/handle/kernels.h. A kernel also serves copies of fewer axes."""
_USUAL_RANKS = tuple(rank for rank in RANKS if rank != 8)
WORDS = (1, 2, 4, 8, 16)


class CopyKernel(NamedTuple):
    """A kernel of support/device/. `word` and `rank` are 0 where it takes any."""

    family: Family
    word: int
    rank: int


WIDE = CopyKernel("wide", 0, 0)
"""The one that can do every copy."""

COMPACT = CopyKernel("compact", 0, RANKS[-1])
"""The one that drops small gaps between short runs."""

ELEMENTS = CopyKernel("elements", 0, 0)
"""The one that fills, converts and looks up indices."""

BATCH_KERNELS = frozenset([CopyKernel("batch", 0, 0), CopyKernel("inline_batch", 0, 0), WIDE])
"""Those that `run_batch` wants, beside the ones that its members want by themselves."""

NARROW_TILE_KERNELS = frozenset(
    [
        *(CopyKernel("packs", word, rank) for word in WORDS[:3] for rank in (4, 6, 8)),
        *(CopyKernel("quads", word, 6) for word in WORDS[:2]),
        *(CopyKernel("planes", word, 0) for word in WORDS[:3]),
    ]
)
"""Those that move several narrow words at once, where the copy's alignment or shape lets them."""

EVERY_KERNEL = frozenset(
    [
        *(CopyKernel("words", word, rank) for word in WORDS for rank in _USUAL_RANKS),
        *(CopyKernel("gather", word, rank) for word in WORDS[:2] for rank in _USUAL_RANKS),
        *(CopyKernel("rows", 0, rank) for rank in _USUAL_RANKS),
        *(CopyKernel("tiles", word, rank) for word in WORDS for rank in _USUAL_RANKS[1:]),
        *NARROW_TILE_KERNELS,
        *BATCH_KERNELS,
        COMPACT,
        ELEMENTS,
    ]
)


def kernel_for(family: Family, word: int, axes: int) -> CopyKernel:
    """The kernel of the least rank that has room for `axes`."""
    return next((CopyKernel(family, word, rank) for rank in _USUAL_RANKS if rank >= axes), WIDE)
