"""Paths and marks that the tests share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
EXAMPLES = ROOT / "examples"
SHARED = Path(os.environ.get("COPYPLAN_SHARED", ROOT.parent / "shared"))
POLICIES = ("rules", "tuned")

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference material is absent")
