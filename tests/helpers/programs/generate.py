"""The program of a seed."""

from tests.helpers.programs import batches, kernels, kinds, transfers, waste
from tests.helpers.programs.draft import Draft

PARTS = (*kernels.PARTS, *transfers.PARTS, *waste.PARTS, *batches.PARTS, *kinds.PARTS)


def program(seed):
    """Two or three parts. Any `len(PARTS)` consecutive seeds have every kind of part."""
    draft = Draft(seed)
    parts = [PARTS[seed % len(PARTS)], *draft.random.choices(PARTS, k=draft.pick(1, 1, 2))]
    draft.random.shuffle(parts)
    for part in parts:
        draft.next_part()
        nodes = part(draft)
        if draft.chance(0.3):
            draft.body = _interleaved(draft.random, draft.body, nodes)
        else:
            draft.body += nodes
    return draft


def _interleaved(random, first, second):
    """Each list keeps its order, and parts share only arguments, so the result is as legal as they are."""
    turns = [iter(first)] * len(first) + [iter(second)] * len(second)
    random.shuffle(turns)
    return [next(turn) for turn in turns]
