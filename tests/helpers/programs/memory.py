"""Arguments as views of guarded buffers, in a target's memory and in the reference's."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from copyplan.symbolic import ONE, as_expr
from copyplan.verification.buffers import place
from copyplan.verification.contents import GUARD_BYTES, Contents


class Arena:
    """One buffer of random bytes, or of `indices`, in which arrays of one dtype start at given elements.

    Attributes:
        expected: The whole buffer for the reference.
        members: Each array for the reference, as a view of `expected`.
        arguments: Each array for the program.
    """

    def __init__(self, starts, values, memory, target, shift, random, indices=None):
        self.members = {array.name: Contents(array, values) for array, _ in starts}
        length = max(start + len(self.members[array.name].slots) for array, start in starts)
        whole = replace(
            starts[0][0], name=" and ".join(self.members), shape=(as_expr(length),), strides=(ONE,)
        )
        self.expected = Contents(whole, {})
        self.expected.data[:] = np.frombuffer(random.bytes(self.expected.data.size), np.uint8)
        if indices is not None:
            self.expected.slots[:] = indices.view(np.uint8).reshape(len(indices), -1)
        self._buffer = place(self.expected, memory, target, shift)
        self.arguments = {}
        for array, start in starts:
            member = self.members[array.name]
            slots = slice(start, start + len(member.slots))
            part = slice(start * member.itemsize, start * member.itemsize + member.data.size)
            member.data, member.slots = self.expected.data[part], self.expected.slots[slots]
            member.certainty = self.expected.certainty[slots]
            self.arguments[array.name] = self._argument(member, part)

    def _argument(self, member, part):
        interface = getattr(self._buffer.argument, "__cuda_array_interface__", None)
        if interface is None:
            return member.as_argument(self._buffer.read()[part])
        model = member.as_argument(member.data)
        address = interface["data"][0] - GUARD_BYTES + part.start + member.origin
        view = {"data": (address, False), "shape": model.shape, "strides": model.strides}
        return SimpleNamespace(__cuda_array_interface__=interface | view, owner=self._buffer)

    def difference(self):
        return self.expected.difference(self._buffer.read())
