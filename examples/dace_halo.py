"""The halo exchange of a 256-cubed field in DaCe, timed with and without copyplan's pass.

Needs a GPU, nvcc and `pip install 'copyplan[dace,cuda13]'`.
"""

import time

import dace
import numpy as np

from copyplan.dace import PlanCopies

N, GHOSTS = 256, 2
INSIDE = f"{GHOSTS}:{N + GHOSTS}"


def exchange(name):
    """Each face goes to a pinned buffer, as it would for MPI, and comes back as the opposite ghost layer."""
    sdfg = dace.SDFG(name)
    sdfg.add_array("u", [N + 2 * GHOSTS] * 3, dace.float32, dace.StorageType.GPU_Global)
    send = sdfg.add_state("send")
    receive = sdfg.add_state_after(send, "receive")

    def layer(axis, start):
        return ", ".join(f"{start}:{start + GHOSTS}" if other == axis else INSIDE for other in range(3))

    for axis in range(3):
        shape = [GHOSTS if other == axis else N for other in range(3)]
        for side, face, ghost in (("low", GHOSTS, N + GHOSTS), ("high", N, 0)):
            buffer, _ = sdfg.add_array(f"{side}_{axis}", shape, dace.float32, dace.StorageType.CPU_Pinned)
            send.add_nedge(send.add_read("u"), send.add_write(buffer), dace.Memlet(f"u[{layer(axis, face)}]"))
            written = dace.Memlet(f"u[{layer(axis, ghost)}]")
            receive.add_nedge(receive.add_read(buffer), receive.add_write("u"), written)
    return sdfg


def run(sdfg, field):
    """The field after one exchange, and the seconds that an exchange takes."""
    import cupy
    import cupyx

    arrays = {
        name: cupyx.empty_pinned(array.shape, np.float32)
        for name, array in sdfg.arrays.items()
        if name != "u"
    }
    arrays["u"] = cupy.asarray(field)
    with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
        program = sdfg.compile()
        program(**arrays)
        start = time.perf_counter()
        program(**arrays)
        cupy.cuda.runtime.deviceSynchronize()
        seconds = time.perf_counter() - start
    return arrays["u"].get(), seconds


def main():
    field = np.random.default_rng(0).random([N + 2 * GHOSTS] * 3, np.float32)
    expected, alone = run(exchange("alone"), field)

    sdfg = exchange("planned")
    PlanCopies(policy="tuned").apply_pass(sdfg, {})
    result, planned = run(sdfg, field)

    np.testing.assert_array_equal(result, expected)
    print(f"DaCe alone: {alone * 1e3:.1f} ms. With the pass: {planned * 1e3:.2f} ms. The results are equal.")


if __name__ == "__main__":
    main()
