"""The package as a whole: its layers, its imports, and an install outside the checkout."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jaxemf

ROOT = Path(__file__).parent.parent
LAYERS = [
    *("data", "linalg", "graphs", "objectives", "solvers"),
    *("serving", "evaluation", "training", "cli"),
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
    (typed,) = [node for node in tree.body if isinstance(node, ast.If)]
    assert sorted(name.name for node in typed.body for name in node.names) == jaxemf.__all__


@pytest.mark.pages
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_elsewhere(source, tmp_path):
    offline = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        python("-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("jaxemf-*-py3-none-any.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        requirement = f"git+{ROOT.resolve().as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    site = tmp_path / "site"
    python("-m", "pip", "install", *offline, "--target", site, requirement)
    paths = {"PYTHONPATH": str(site), "JAXEMF_CACHE": str(tmp_path / "cache")}
    options = {"cwd": tmp_path, "env": os.environ | paths}
    assert python("-c", "import jaxemf; print(jaxemf.__file__)", **options).startswith(str(site))
    assert (site / "jaxemf" / "serving" / "explain" / "card.html").exists()
    shown = python(site / "bin" / "jaxemf", "demo", **options)
    assert "generated" in shown
    assert "people most like you" in shown
