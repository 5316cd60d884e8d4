"""The tuned policy's choices, device profiles and calibration."""

import json
import subprocess
from math import prod
from random import Random

import numpy as np
import pytest

import copyplan
from copyplan.codegen.support_files import pasted
from copyplan.cost.batch import batch_cost, summed, time_together
from copyplan.cost.estimate import microseconds
from copyplan.cost.shape import Shape, measure
from copyplan.model.nodes import Storage
from copyplan.runtime import calibrate
from copyplan.runtime.build.toolchain import find_compiler
from copyplan.runtime.probes import Operand, Probe, batch_probes, probes
from copyplan.runtime.sim import build, control
from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, array, assert_call_is_right, copy, graph
from tests.helpers.paths import DATA

DEFAULT = copyplan.DeviceProfile.default()


def block(src, dst, layout="C"):
    """The interior of a padded A x B x C array into a packed one."""
    arrays = {
        "a": array(src, "A+2", "B+2", "C+P", dtype="float64"),
        "b": array(dst, "A", "B", "C", dtype="float64", layout=layout),
    }
    return graph(arrays, copy("a[1:-1, 1:-1, 0:C]", "b"), symbols="A B C P")


def chosen(of, sizes, **options):
    symbols = dict(zip("ABCP", sizes, strict=True))
    return copyplan.SelectCopies("tuned", symbols, **options).apply(of).copies[0]


@pytest.mark.parametrize(
    ("of", "sizes", "expected"),
    [
        (block(PINNED, DEVICE), (1, 1, 10**6, 0), "MemcpyCUDA1D"),
        (block(HEAP, DEVICE), (1, 1, 10**7, 0), "StagedMemcpy"),
        (block(DEVICE, HEAP), (300, 300, 2, 300), "StagedMemcpy"),
        (block(DEVICE, PINNED), (300, 300, 2, 300), "ZeroCopyKernel"),
        (block(DEVICE, DEVICE), (300, 300, 2, 300), "MappedTasklet"),
        (block(DEVICE, DEVICE, "F"), (200, 200, 200, 2), "TiledTranspose"),
    ],
)
def test_each_kind_of_copy_gets_its_method(of, sizes, expected):
    choice = chosen(of, sizes)
    assert choice.implementation == expected
    assert choice.predicted_us <= min(way.predicted_us or np.inf for way in choice.alternatives) * 1.1


def test_zero_copy_can_be_turned_off():
    assert chosen(block(DEVICE, PINNED), (300, 300, 2, 300), zero_copy=False).implementation == "StagedMemcpy"
    plan = copyplan.SelectCopies("tuned", zero_copy=False).apply(block(DEVICE, PINNED))
    assert "CP_TRY(run_fastest_without_zero_copy(" in copyplan.emit(plan).host


def test_the_profile_decides():
    slow = json.loads(json.dumps(DEFAULT.nanoseconds))
    slow["pinned_download"]["zero_copy"]["latency"] = 1e8
    profile = copyplan.DeviceProfile("slow kernels", slow)
    assert chosen(block(DEVICE, PINNED), (300, 300, 2, 300), profile=profile).implementation == "StagedMemcpy"


@pytest.mark.parametrize(("kernel_ns", "expected"), [(9600, "MemcpyCUDA2D"), (9400, "ZeroCopyKernel")])
def test_plain_calls_win_a_near_tie(kernel_ns, expected):
    times = {"memcpy": 10_000, "zero_copy": kernel_ns, "staged": 20_000}
    ways = DEFAULT.nanoseconds["pinned_download"]
    fixed = {method: dict.fromkeys(ways[method], 0) | {"latency": ns} for method, ns in times.items()}
    profile = copyplan.DeviceProfile("fixed times", DEFAULT.nanoseconds | {"pinned_download": fixed})
    of = block(DEVICE, PINNED)
    choice = chosen(of, (1, 4, 64, 2), profile=profile)
    assert choice.implementation == expected
    (kernel,) = (way for way in choice.alternatives if way.implementation == "ZeroCopyKernel")
    assert kernel.chosen or kernel.reason == "predicted to gain too little over plain calls"
    program = copyplan.compile(copyplan.SelectCopies("tuned", profile=profile).apply(of), target="sim")
    with control.counting() as counts:
        assert_call_is_right(program, {"A": 1, "B": 4, "C": 64, "P": 2})
    assert counts["call cudaLaunchKernel"] == kernel.chosen


def test_dispatch_makes_the_choice_of_literal_sizes():
    of, seen = block(DEVICE, PINNED), set()
    program = copyplan.compile(of, policy="tuned", target="sim")
    for sizes in [(1, 1, 64, 0), (1, 4, 64, 2), (2, 2, 512, 2), (80, 80, 1, 8), (40, 40, 2, 30)]:
        with control.counting() as counts:
            assert_call_is_right(program, dict(zip("ABCP", sizes, strict=True)))
        copies = any(count for name, count in counts.items() if "cudaMemcpy" in name)
        ran = "Memcpy" if not counts["call cudaLaunchKernel"] else "Staged" if copies else "ZeroCopy"
        assert chosen(of, sizes).implementation.startswith(ran), sizes
        seen.add(ran)
    assert len(seen) > 1


def with_odd_source(probe):
    """The probe, from a source that broadcasts, runs backwards or overlaps itself."""
    random = Random(str(probe))
    strides = [random.choice((0, 1, -1, 3, -3, stride, -stride)) for stride in probe.src.strides]
    return probe._replace(src=probe.src._replace(strides=tuple(strides)))


def in_whole_packs(probe):
    """The probe with dense ends in any order, and with extents that are short or multiples of 4."""
    random = Random(str(probe))
    extents = tuple(random.choice((2, 3, 17, 4 * extent, 16 * extent)) for extent in (5, 6, 7))

    def dense(end):
        order = random.sample(range(3), 3)
        strides = tuple(prod(extents[axis] for axis in order[: order.index(own)]) for own in range(3))
        return end._replace(offset=random.choice((0, 0, 0, 2, 4)), strides=strides)

    return probe._replace(extents=extents, src=dense(probe.src), dst=dense(probe.dst))


def test_python_and_cpp_measure_the_same_features(tmp_path):
    plain = list(probes(200, 1 << 24))
    layouts = [
        probe.layout for probe in (*plain, *map(with_odd_source, plain), *map(in_whole_packs, plain[:120]))
    ]
    assert sum(measure(layout).packed for layout in layouts) >= 10
    printed = " ".join(f'printf("%.0f ", s.{name});' for name in Shape._fields)
    lines = [pasted(["copy/shape.h"]), f'void show(cp::Shape s) {{ {printed} puts(""); }}', "int main() {"]
    for layout in layouts:
        axes = ", ".join(f"{{{axis.extent}, {{{axis.src}, {axis.dst}}}}}" for axis in layout.axes)
        ends = f"(char*)4096 + {layout.src_offset}, (char*)4096 + {layout.dst_offset}"
        lines.append(f"show(cp::measure(cp::Copy({ends}, {layout.run}, {{{axes}}})));")
    (tmp_path / "main.cpp").write_text("\n".join([*lines, "}"]))
    command = [*find_compiler().command, "-std=c++17", "-O1", f"-I{build.INCLUDE}", "main.cpp", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    output = subprocess.run([tmp_path / "main"], capture_output=True, text=True, check=True).stdout
    assert [Shape(*map(int, line.split())) for line in output.splitlines()] == list(map(measure, layouts))


def slow_findings(of, policy="rules", **symbols):
    return [finding.message for finding in copyplan.SelectCopies(policy, symbols).apply(of).diagnostics]


def test_slow_copy_fires_only_where_tuned_is_much_faster():
    of = block(PINNED, DEVICE)
    (bound,) = slow_findings(of, A=100, B=100, C=8, P=2)
    assert "10,000 calls" in bound
    (unbound,) = slow_findings(of)
    assert "A*B calls" in unbound
    assert (
        slow_findings(of, A=2, B=2, C=100_000, P=2)
        == slow_findings(of, A=1)
        == slow_findings(of, "tuned")
        == []
    )


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_profile_opens_whole(version, tmp_path):
    path = DATA / f"profile_v{version}.json"
    profile, stored = copyplan.DeviceProfile.load(path), json.loads(path.read_text())
    assert profile.device == "NVIDIA H100 80GB HBM3"
    for route, methods in DEFAULT.nanoseconds.items():
        for method, names in methods.items():
            expected = dict.fromkeys(names, 0) | stored["nanoseconds"][route].get(method, {})
            assert profile.nanoseconds[route][method] == expected
    assert chosen(block(HEAP, DEVICE), (1, 1, 10**7, 0), profile=profile).implementation == "StagedMemcpy"
    assert copyplan.DeviceProfile(stored["device"], stored["nanoseconds"]) == profile
    profile.save(tmp_path / "again.json")
    assert copyplan.DeviceProfile.load(tmp_path / "again.json") == profile


def test_a_profile_round_trips(tmp_path):
    DEFAULT.save(tmp_path / "profile.json")
    assert copyplan.DeviceProfile.load(tmp_path / "profile.json") == DEFAULT


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda text: text[:40], "not a usable device profile: it is not valid JSON"),
        (lambda text: "[]", "copyplan calibrate"),
        (lambda text: text.replace('"copyplan_profile": 3', '"copyplan_profile": 4'), "upgrade copyplan"),
        (lambda text: text.replace('"copyplan_profile": 3', '"copyplan_profile": 1'), "with the keys"),
        (lambda text: text.replace('"copyplan_profile": 3', '"copyplan_profile": 2'), "`batch` is unknown"),
        (lambda text: text.replace('"uneven_row"', '"row"', 1), "with the keys"),
        (lambda text: text.replace('"latency": ', '"latency": -', 1), "/memcpy/latency must be a number"),
        (lambda text: text.replace('"latency": ', '"latency": NaN, "x": ', 1), "not `nan`"),
        (lambda text: text.replace('"latency": ', '"latency": true, "x": ', 1), "not `True`"),
        (lambda text: text.replace('"latency": ', '"x": 1, "latency": ', 1), "`x` is unknown"),
        (lambda text: text.replace('"nanoseconds"', '"ns"'), "/nanoseconds must be an object"),
        (lambda text: text.replace('"latency"', '"delay"', 1), "must be an object with the keys"),
    ],
)
def test_a_bad_profile_names_its_fault(tmp_path, change, says):
    path = tmp_path / "profile.json"
    DEFAULT.save(path)
    path.write_text(change(path.read_text()))
    with pytest.raises(ValueError, match=says):
        copyplan.DeviceProfile.load(path)


def test_fitting_recovers_a_slower_machine():
    shapes = [measure(probe.layout) for probe in probes(60, 1 << 28)]
    samples = [
        calibrate.Sample(route, method, shape, 2500 * microseconds(DEFAULT, route, method, shape))
        for route, methods in DEFAULT.nanoseconds.items()
        for method in methods.keys() - {"batch"}
        for shape in shapes
    ]
    assert calibrate.typical_error(DEFAULT, samples) == pytest.approx(1.5)
    assert calibrate.typical_error(calibrate.fitted("slower", samples), samples) < 0.05


def test_fitting_recovers_what_batches_add():
    terms = {"latency": 3000, "member": 40, "byte": 0.002, "word": 0.01}
    actual = copyplan.DeviceProfile("", {r: own | {"batch": terms} for r, own in DEFAULT.nanoseconds.items()})
    totals = [summed({measure(p.layout): n for p, n in each.items()}) for each in batch_probes(16, 1 << 27)]
    samples = [
        calibrate.Sample("device", "batch", total, 1000 * time_together(actual, "device", total))
        for total in totals
    ]
    assert calibrate.typical_error(DEFAULT, samples) > 0.3
    assert calibrate.typical_error(calibrate.fitted("", samples), samples) < 0.02


def test_large_dense_and_permuted_members_leave_a_batch():
    def shape(extents, src, dst):
        return measure(Probe(4, extents, Operand(0, src), Operand(0, dst)).layout)

    small, large = (shape((1, 1, size), (0, 0, 1), (0, 0, 1)) for size in (64, 1 << 23))
    turned = shape((1, 4096, 4096), (0, 1, 4096), (0, 4096, 1))
    members = {small: 100, large: 2, turned: 1}
    assert batch_cost(DEFAULT, "pinned_download", {small: 100, large: 2})[1:] == (3, "kernel", {large})
    assert turned in batch_cost(DEFAULT, "device", members).alone
    assert batch_cost(DEFAULT, "pageable_upload", members)[2:] == ("staged", set())
    assert batch_cost(DEFAULT, "pageable_upload", members, capturable=True).way == "in_turn"
    assert batch_cost(DEFAULT, "device", {small: 1})[1:3] == (1, "in_turn")


def test_calibration_times_every_way():
    storages = (Storage.CPU_Heap, Storage.CPU_Pinned, Storage.GPU_Global)
    buffers = {(storage, end): np.zeros(1 << 14, np.uint8) for storage in storages for end in ("src", "dst")}
    rounds = (*calibrate.take_samples(buffers, 12, "sim"), *calibrate.take_batch_samples(buffers, 2, "sim"))
    samples = [sample for taken in rounds for sample in taken]
    ways = {(route, method) for route, methods in DEFAULT.nanoseconds.items() for method in methods}
    assert {sample[:2] for sample in samples} == ways


def test_thin_unaligned_bytes_are_gathered_and_not_tiled():
    def pick(width, dtype):
        arrays = {
            "a": array(DEVICE, 10**6 + 1, width, dtype=dtype),
            "b": array(DEVICE, 10**6 + 1, width, dtype=dtype, layout="F"),
        }
        return copyplan.SelectCopies("tuned").apply(graph(arrays, copy("a", "b"))).copies[0].implementation

    assert (pick(2, "uint8"), pick(16, "float32")) == ("MappedTasklet", "TiledTranspose")
