"""The package as a whole: its layers, its imports, and an install outside the checkout."""

import ast
import graphlib
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import jaxemf

ROOT = Path(__file__).parent.parent
LAYERS = [
    *("data", "linalg", "graphs", "objectives", "solvers"),
    *("serving", "evaluation", "training", "auto", "cli"),
]


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_above_it(layer):
    imported = set()
    for path in (ROOT / "jaxemf" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxemf"):
                imported |= {f"{node.module}.{name.name}".split(".")[1] for name in node.names}
    assert imported
    assert not imported & set(LAYERS[LAYERS.index(layer) + 1 :])


def test_no_modules_import_each_other():
    needs = {}
    for path in (ROOT / "jaxemf").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        needs[module] = [(node.module, name.name) for node in imports for name in node.names]
    del needs["jaxemf"]  # its names load on first use
    sorter = graphlib.TopologicalSorter()
    for module, names in needs.items():
        sorter.add(module, *(f"{a}.{b}" if f"{a}.{b}" in needs else a for a, b in names))
    assert set(needs) <= set(sorter.static_order())  # which raises on a circle


def test_without_the_extras_all_else_works_and_the_error_names_them(tmp_path):
    pd.DataFrame({"user": [1], "item": [2]}).to_excel(tmp_path / "ratings.xlsx")
    script = """
import sys
sys.modules.update(matplotlib=None, openpyxl=None)
import jaxemf
from jaxemf import *
for call in (lambda: jaxemf.plots, lambda: Dataset.from_files("ratings.xlsx")):
    try:
        call()
    except errors.ExtraError as error:
        print(error)
"""
    said = python("-c", script, cwd=tmp_path)
    assert "jaxemf[plots]" in said
    assert "jaxemf[xlsx]" in said


def test_every_public_name_loads_and_no_jax_setting_changes():
    script = """
import sys, jaxemf
assert "jax" not in sys.modules and "pandas" not in sys.modules
import jax
before = dict(jax.config.values)
from jaxemf import *
from jaxemf.losses import emf_user
print([name for name, value in before.items() if jax.config.values[name] != value], emf_user.name)
"""
    assert python("-c", script) == "[] emf_user\n"


def test_type_checkers_see_every_public_name():
    tree = ast.parse(Path(jaxemf.__file__).read_text("utf-8"))
    *_, typed = [node for node in tree.body if isinstance(node, ast.If)]
    assert sorted(name.name for node in typed.body for name in node.names) == jaxemf.__all__


@pytest.mark.exhaustive
def test_the_demo_runs_when_installed_elsewhere(tmp_path):
    offline = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    python("-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, ROOT)
    (requirement,) = tmp_path.glob("jaxemf-*-py3-none-any.whl")
    site = tmp_path / "site"
    python("-m", "pip", "install", *offline, "--target", site, requirement)
    paths = {"PYTHONPATH": str(site), "JAXEMF_CACHE": str(tmp_path / "cache")}
    options = {"cwd": tmp_path, "env": os.environ | paths | {"XLA_FLAGS": ""}}
    assert python("-c", "import jaxemf; print(jaxemf.__file__)", **options).startswith(str(site))
    assert (site / "jaxemf" / "serving" / "explain" / "card.html").exists()
    shown = python(site / "bin" / "jaxemf", "demo", **options)
    assert "generated" in shown
    assert "people most like you" in shown
