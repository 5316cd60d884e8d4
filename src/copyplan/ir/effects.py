"""When, and by whom, a step's operands are touched. Waits and barriers follow from this alone."""

from __future__ import annotations

from enum import Flag, auto


class Effect(Flag):
    """What a step does. A step that holds others has all of theirs."""

    NONE = 0
    ON_HOST = auto()
    """The calling thread touches the operands at once."""
    QUEUES = auto()
    """Work on the stream touches them later."""
    ORDERS_ITSELF = auto()
    """The runtime does one or the other, and waits where that needs it."""
    COLLECTIVE = auto()
    """Every thread of the block takes part."""
    DEFERRED = auto()
    """Loads go on after the step, until each thread awaits its own."""
