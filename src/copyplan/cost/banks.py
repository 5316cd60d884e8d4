"""How long shared memory takes to serve one access of a warp."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

WARP = 32
BANK = 4
"""The bytes of one bank, which is also the narrowest asynchronous load."""
BANKS = 32


def wavefronts(addresses: Sequence[int], size: int) -> int:
    """The passes for words of `size` bytes at these addresses, one for each thread.

    A pass serves one word of each bank. Threads with wider words go in groups that together fill the banks.
    """
    words = -(-size // BANK)
    group, total = max(BANKS // words, 1), 0
    for first in range(0, len(addresses), group):
        wanted = {address // BANK + at for address in addresses[first : first + group] for at in range(words)}
        total += max(Counter(word % BANKS for word in wanted).values())
    return total
