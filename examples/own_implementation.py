"""An implementation of your own: a kernel that reverses an array on the device."""

import copyplan
from copyplan.implementations import CopySite, Declined, Implementation, Match, Options, kernel


def match(site: CopySite, options: Options) -> Match | Declined:
    """Takes a host-level copy between device arrays whose source runs backwards."""
    if site.scope.kernel or site.src.on_host or site.dst.on_host:
        return Declined("it is for host-level copies on the device")
    layout = site.layout
    size = layout.itemsize
    if layout.knot or layout.run != size or [(axis.src, axis.dst) for axis in layout.axes] != [(-size, size)]:
        return Declined("the copy is no plain reversal")
    return Match(f"a thread for each of {layout.axes[0].extent} elements")


def lower(site: CopySite, options: Options):
    """One launch. Offsets and strides count bytes."""
    layout = site.layout
    code = "memcpy(dst + to + index * size, src + from - index * size, size);"
    values = {"from": layout.src_offset, "to": layout.dst_offset, "size": layout.itemsize}
    return kernel(site, layout.axes[0].extent, code, **values)


REVERSE = Implementation("Reverse", match, lower)


def reversal() -> copyplan.Graph:
    """Reverses a signal, and downloads it."""
    builder = copyplan.GraphBuilder("reverse", symbols=["N"])
    signal = builder.array("signal", "float32", ["N"], "GPU_Global")
    backwards = builder.array("backwards", "float32", ["N"], "GPU_Global", transient=True)
    builder.copy("reverse", signal[::-1], backwards)
    builder.copy("download", backwards, builder.array("out", "float32", ["N"], "CPU_Pinned"))
    return builder.build()


if __name__ == "__main__":
    for choice in copyplan.SelectCopies(implementations=[REVERSE]).apply(reversal()).copies:
        print(choice.name, choice.implementation, choice.reason)
