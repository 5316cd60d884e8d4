"""DaCe files for tests: the stored corpus, and small SDFGs written out as DaCe would, without DaCe."""

import gzip
import json
import math

import copyplan
from tests.helpers.paths import DATA, SHARED

CORPUS = DATA / "dace"
PEER_SUITE = SHARED / "dace" / "peer-suite"


def stored(folder):
    """Each file of `programs` or `probes`, with DaCe's verdicts on it."""
    manifest = json.loads(gzip.decompress((CORPUS / folder / "manifest.json.gz").read_bytes()))
    return {(CORPUS / folder / name).with_suffix(".sdfgz"): entry for name, entry in manifest.items()}


PROGRAMS, PROBES = stored("programs"), stored("probes")


def peer_suite():
    return {
        PEER_SUITE / name: entry
        for name, entry in json.loads((PEER_SUITE / "manifest.json").read_text()).items()
    }


def is_illegal(path):
    return path.stem.startswith("illegal_") or path.stem == "pinned_in_kernel"


def corpus_file(name):
    return next(path for path in PROGRAMS | PROBES if path.stem == name)


def analyze(document, **options):
    return copyplan.SelectCopies(**options).analyze(copyplan.loads(json.dumps(document)))


def codes(plan):
    """The codes of the findings, without the advice on speed."""
    return [finding.code for finding in plan.diagnostics if finding.code != "slow-copy"]


def array(shape, storage=None, kind="Array", **attributes):
    """A descriptor. Without `strides`, DaCe's default layout applies."""
    return {
        "type": kind,
        "attributes": {"shape": shape, "storage": storage, "dtype": "float64", **attributes},
    }


def fortran(shape, storage=None):
    return array(shape, storage, strides=[math.prod(shape[:axis]) for axis in range(len(shape))])


def view(shape, storage=None, **attributes):
    return array(shape, storage, "ArrayView", transient=True, **attributes)


def subset(text):
    """`start:stop:step:tile` for each axis, half-open as DaCe prints it."""
    if not isinstance(text, str):
        return text
    ranges = []
    for axis in text.split(";"):
        start, stop, step, tile = [*axis.split(":"), None, None, None][:4]
        end = f"{stop} {'+' if (step or '').startswith('-') else '-'} 1" if stop else start
        ranges.append({"start": start, "end": end, "step": step or "1", "tile": tile or "1"})
    return {"type": "Range", "ranges": ranges}


class State:
    """Builds a state. Nodes are their ids."""

    def __init__(self, label="main"):
        self.json = {"type": "SDFGState", "label": label, "nodes": [], "edges": []}

    def node(self, kind, scope=None, **attributes):
        nodes = self.json["nodes"]
        nodes.append({"type": kind, "id": len(nodes), "scope_entry": scope, "attributes": attributes})
        return len(nodes) - 1

    def access(self, data, scope=None):
        return self.node("AccessNode", scope, data=data)

    def map(self, schedule, scope=None, **ranges):
        span = subset(";".join(ranges.values()))
        entry = self.node("MapEntry", scope, label="loop", params=list(ranges), range=span, schedule=schedule)
        return entry, self.node("MapExit", entry)

    def edge(self, src, dst, data, src_subset=None, dst_subset=None, out=None, into=None, **attributes):
        names_source = (
            self.json["nodes"][src]["attributes"].get("data", data) == data and src_subset is not None
        )
        memlet = {
            "data": data,
            "src_subset": subset(src_subset),
            "dst_subset": subset(dst_subset),
            **attributes,
        }
        memlet.setdefault("is_data_src", names_source)
        self.json["edges"].append(
            {
                "src": str(src),
                "dst": str(dst),
                "src_connector": out,
                "dst_connector": into,
                "attributes": {"data": {"type": "Memlet", "attributes": memlet}},
            }
        )

    def copy(self, src, src_subset, dst, dst_subset, scope=None, **attributes):
        data = src if src_subset is not None else dst
        self.edge(
            self.access(src, scope), self.access(dst, scope), data, src_subset, dst_subset, **attributes
        )
        return self

    def copy_node(self, src, src_subset, dst, dst_subset, **attributes):
        node = self.node("LibraryNode", label="node", **attributes)
        self.json["nodes"][node]["classpath"] = "dace.libraries.standard.nodes.copy.node.CopyLibraryNode"
        self.edge(self.access(src), node, src, src_subset, into="_cpy_in")
        self.edge(node, self.access(dst), dst, None, dst_subset, out="_cpy_out")
        return self

    def read_into(self, entry, node, data, text, connector=None):
        """A path from a new top-level access node through a map's entry."""
        self.edge(self.access(data), entry, data, text, into=f"IN_{data}")
        self.edge(entry, node, data, text, out=f"OUT_{data}", into=connector)


def sdfg(arrays, *blocks, version="2.0.0b2", edges=(), **attributes):
    nodes = [{**getattr(block, "json", block), "id": at} for at, block in enumerate(blocks)]
    attributes = {"name": "test", "_arrays": arrays, **attributes}
    return {
        "type": "SDFG",
        "attributes": attributes,
        "nodes": nodes,
        "edges": list(edges),
        "dace_version": version,
    }


def branch(condition, state):
    region = {"type": "ControlFlowRegion", "label": "then", "nodes": [{**state.json, "id": 0}], "edges": []}
    return {"type": "ConditionalBlock", "label": "if", "branches": [[{"string_data": condition}, region]]}


def transition(src, dst, condition="1", **assignments):
    attributes = {"condition": {"string_data": condition}, "assignments": assignments}
    return {"src": str(src), "dst": str(dst), "attributes": {"data": {"attributes": attributes}}}


def one_copy(src, src_subset, dst, dst_subset, version="2.0.0b2", **attributes):
    """An SDFG of one edge from `A` to `B`."""
    return sdfg(
        {"A": src, "B": dst}, State().copy("A", src_subset, "B", dst_subset, **attributes), version=version
    )


def in_kernel(arrays, inner, mapping=None, version="2.0.0b2", schedule="GPU_Device", **windows):
    """An SDFG that calls `inner` in a map over `i`, with a connector for each of `windows`."""
    state = State()
    entry, _ = state.map(schedule, i="0:8")
    nested = state.node("NestedSDFG", entry, label="inner", sdfg=inner, symbol_mapping=mapping or {"i": "i"})
    for name, window in windows.items():
        state.read_into(entry, nested, name, window, name)
    return sdfg(arrays, state, version=version)
