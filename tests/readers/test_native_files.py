"""Files as people save them, broken ones, and the limits on them."""

import gzip
import json
import pickle
import random

import pytest

from copyplan import CopyPlanError
from copyplan.readers import NotAGraphError, decoding, dumps, load, loads
from copyplan.readers.source import JsonSource
from copyplan.readers.strict_json import MAX_DEPTH
from tests.helpers.paths import DATA

TEXT = (DATA / "frozen_version_1.json").read_text().replace("upload", "загрузка 😀")
ENCODED = {
    **{
        name: TEXT.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be")
    },
    "big-endian mark": ("\ufeff" + TEXT).encode("utf-16-be"),
    "two marks": ("\ufeff" + TEXT).encode("utf-8-sig"),
    "text with a mark": "\ufeff" + TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
    "gzip in two members": gzip.compress(TEXT[:99].encode()) + gzip.compress(TEXT[99:].encode()),
}
RESPELT = {
    "numbers as text": json.dumps(json.loads(TEXT, parse_int=str)).replace("true", '"true"'),
    "numbers as floats": json.dumps(json.loads(TEXT, parse_int=float)),
    "sorted keys": json.dumps(json.loads(TEXT), sort_keys=True, indent="\t"),
    "lower case": TEXT.replace("GPU_Global", "gpu_global")
    .replace("GPU_Device", "gpu_device")
    .replace('"F"', '"f"'),
    "prefixes": TEXT.replace("GPU_Global", "StorageType.GPU_Global")
    .replace("GPU_Device", "dace.ScheduleType.GPU_Device")
    .replace("float32", "np.float32"),
    "nulls": TEXT.replace('"dst": "d"', '"dst": "d", "reshape": null, "implementation": null'),
}


def refusal(data, name="g.json"):
    with pytest.raises(CopyPlanError) as caught:
        loads(data, name)
    (finding,) = caught.value.diagnostics
    assert (finding.code, finding.file) == ("invalid-graph", name)
    return finding, isinstance(caught.value, NotAGraphError)


@pytest.mark.parametrize("variant", ENCODED)
def test_encodings_give_the_same_graph_and_positions(variant):
    graph = loads(ENCODED[variant])
    assert graph == loads(TEXT)
    assert graph.source.locate("/body/0/dst") == (14, 59)
    assert graph.source.line(14)[58:] == '"d"},'


@pytest.mark.parametrize("variant", RESPELT)
def test_spellings_give_the_same_graph(variant):
    assert dumps(loads(RESPELT[variant])) == dumps(loads(TEXT))


def test_content_decides_the_format(tmp_path):
    (tmp_path / "g.sdfg").write_bytes(ENCODED["gzip"])
    assert load(tmp_path / "g.sdfg") == loads(TEXT)


def test_a_missing_file_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("old", "new", "cause", "position"),
    [
        ('"frozen",', '"frozen", // why', "no comments", (3, 21)),
        ('"name"', '/* why */ "name"', "no comments", (3, 3)),
        ("{\n", "# why\n{\n", "no comments", (1, 1)),
        ('"S"]', '"S",\n]', "trailing comma", (4, 28)),
        ("  ]\n}", "  ],\n}", "trailing comma", (20, 4)),
        ('"frozen",', '"frozen"', "expected `,`", (4, 3)),
        ('"frozen"', "'frozen'", "double quotes", (3, 11)),
        ('"frozen"', "\u201cfrozen\u201d", "double quotes", (3, 11)),
        ('"name"', "name", "key in double quotes", (3, 3)),
        (' "frozen"', '\u00a0"frozen"', "invisible character", (3, 10)),
        ("{\n", "```json\n{\n", "Markdown fence", (1, 1)),
        ("true", "True", "Python's spelling", (11, 83)),
        ("frozen", "fro\nzen", "line break", (3, 15)),
        ("frozen", r"C:\dir", "backslash", (3, 14)),
        ("frozen", r"\ud83d", "half of a character", (3, 12)),
        ('  "name"', '<<<<<<< HEAD\n  "name"', "merge conflict", (3, 1)),
        ("  ]\n}\n", "  ]", "ends before", (20, 4)),
        ("  ]\n}\n", "  ]\n}}", "more follows", (21, 2)),
        ('"frozen"', "9" * 5000, "too many digits", (3, 11)),
        ('"frozen",', '"frozen",\n"name": "x",', "duplicate key `name`; it is also on line 3", (4, 1)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_broken_json_names_the_cause_and_the_position(old, new, cause, position):
    finding, foreign = refusal(TEXT.replace(old, new, 1))
    assert cause in finding.message
    assert ((finding.line, finding.column), foreign) == (position, False)


def test_a_duplicate_key_has_a_pointer():
    assert refusal(TEXT.replace('"code"', '"inputs": {}, "code"'))[0].pointer == "/body/1/body/1/inputs"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TEXT.encode("cp1251", "replace"), "not UTF-8"),
        (ENCODED["utf-16"][:-1], "not UTF-16"),
        (ENCODED["gzip"][:-20], "ends early"),
        (ENCODED["gzip"][:-8] + bytes(8), "damaged"),
        *((pickle.dumps(JsonSource, protocol), "pickle") for protocol in (2, 5)),
        (b"ccopy_reg\n_reconstructor\n", "pickle"),
        (gzip.compress(pickle.dumps({})), "pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_bytes(data, cause):
    finding, foreign = refusal(data)
    assert cause in finding.message
    assert not foreign


@pytest.mark.parametrize(
    "data", ["", "[]", "3", '{"a": 1}', '{"a": 1, // x\n}', '{"a": 1, "a": 2}', b"\x89PNG\xff"]
)
def test_other_files_are_no_graphs_unless_named_as_sdfgs(data):
    assert [refusal(data, name)[1] for name in ("x.json", "x.sdfg")] == [True, False]


def test_the_size_limit_holds_packed_and_unpacked(tmp_path, monkeypatch):
    data = TEXT.encode()
    monkeypatch.setattr(decoding, "MAX_BYTES", len(data))
    for content in (data + b" ", gzip.compress(data + b" ")):
        (tmp_path / "g").write_bytes(content)
        with pytest.raises(CopyPlanError, match="larger than the limit"):
            load(tmp_path / "g")
        assert "larger than the limit" in refusal(content)[0].message
    assert loads(data) == loads(gzip.compress(data))


@pytest.mark.parametrize("depth", [MAX_DEPTH, 100_000])
def test_the_nesting_limit(depth):
    finding, _ = refusal('{"copyplan": 1, "name":\n' + "[" * depth + "]" * depth + "}")
    assert (finding.message, finding.line, finding.column) == (
        "the JSON is nested more than 400 levels deep",
        2,
        400,
    )


def test_brackets_in_text_are_no_nesting():
    name = '\\"' + "[{" * MAX_DEPTH + '"\\'
    assert loads(TEXT.replace('"frozen"', json.dumps(name))).name == name


def test_every_pointer_is_located_at_its_value():
    document = {"a/b": [[], {}, {"~": 'x"]}', "": [1.5, None]}], "long": ["é" * 5000, {"k": True}], "z": 0}

    def members(value, pointer=""):
        yield pointer, value
        if isinstance(value, dict | list):
            for key in reversed(value if isinstance(value, dict) else range(len(value))):
                yield from members(value[key], f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}")

    for indent in (None, 2):
        source = JsonSource("f", " " + json.dumps(document, indent=indent, ensure_ascii=False))
        for pointer, value in members(document):
            line, column = source.locate(pointer)
            rest = "\n".join(source.text.split("\n")[line - 1 :])[column - 1 :]
            assert json.JSONDecoder().raw_decode(rest)[0] == value
        assert [source.locate(absent) for absent in ("/nope", "/a~1b/3", "/z/0")] == [None] * 3


def test_fuzzed_bytes_give_a_graph_or_a_diagnostic():
    rng = random.Random(4)
    refused = 0
    for _ in range(2000):
        data = bytearray(rng.choice([TEXT.encode(), TEXT.encode(), ENCODED["gzip"], ENCODED["utf-16"]]))
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 1, 30])] = [rng.choice([*b'{}[]",:\\u0 ', rng.randrange(256)])]
        try:
            loads(bytes(data))
        except CopyPlanError as error:
            assert all(finding.line and finding.help for finding in error.diagnostics)
            refused += 1
    assert 1000 < refused < 2000
