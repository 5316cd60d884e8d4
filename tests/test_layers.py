"""Imports run one way, between folders and within them. Those inside functions and for types count too."""

import ast

import networkx

from tests.helpers.paths import ROOT

PACKAGE = ROOT / "src" / "copyplan"
LAYERS = [
    {"_lazy", "_version", "diagnostics", "files"},
    {"suggest", "symbolic"},
    {"layout"},
    {"model"},
    {"analysis"},
    {"graph"},
    {"readers"},
    {"checks"},
    {"cost"},
    {"ir"},
    {"implementations"},
    {"plan", "waste"},
    {"totals"},
    {"lints"},
    {"passes"},
    {"codegen", "reports"},
    {"runtime", "single_copy", "dace"},
    {"verification"},
    {"testing", "cli"},
    {"", "__main__"},
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


IMPORTS = networkx.DiGraph(
    (module, imported)
    for module, path in MODULES.items()
    for imported in imported_modules(path)
    if imported in MODULES
)


def part(module):
    return f"{module}.".split(".")[1]


def test_every_part_has_a_layer():
    assert set(map(part, MODULES)) == LEVELS.keys()


def test_no_module_imports_from_its_own_level_or_above():
    across = [(module, imported) for module, imported in IMPORTS.edges if part(module) != part(imported)]
    assert across
    assert [edge for edge in across if LEVELS[part(edge[1])] >= LEVELS[part(edge[0])]] == []


def test_no_import_circle():
    assert list(networkx.simple_cycles(IMPORTS)) == []
