"""What the optimisations make of random programs."""

from collections import Counter

import copyplan
from copyplan.model.nodes import Map
from tests.helpers.programs.generate import program
from tests.helpers.programs.runner import joined


def census(seeds):
    """In how many of the programs each kind of optimisation occurs."""
    found = Counter()
    for draft in map(program, seeds):
        plan = copyplan.SelectCopies("tuned", draft.bound).analyze(joined([draft]))
        running = plan.running
        members = [member for batch in running.batches for member in batch.members]
        kinds = {
            "batch": running.batches,
            "batch tested at the call": [batch for batch in running.batches if batch.tested],
            "batch of trips": [m for m in members if isinstance(m, Map) and m not in running.collapsed],
            "collapsed loop": running.collapsed,
            "merged neighbours": [choice for choice in plan.copies if "adjacent copies" in choice.reason],
        }
        found.update(kind for kind, instances in kinds.items() if instances)
    return found
