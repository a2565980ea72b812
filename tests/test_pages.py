"""The README, the manual and the notebooks: their code runs, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    *sorted((ROOT / "docs").glob("*.md")),
    *sorted(ROOT.glob("experiments/**/*.md")),
]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def name(path):
    return path.stem


def tier(page):
    mark = pytest.mark.slow if page == ROOT / "README.md" else pytest.mark.exhaustive
    return pytest.param(page, marks=mark)


@pytest.mark.parametrize("page", [tier(page) for page in PAGES if code_of(page)], ids=name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for block in code_of(page):
        exec(compile(block, page.name, "exec"), namespace)
    plt.close("all")
    assert any(getattr(value, "__name__", "").startswith("jaxemf") for value in namespace.values())


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_api_reference_is_that_of_the_docstrings():
    maker = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert maker["PAGE"].read_text("utf-8") == maker["page"](), "run python docs/make_api.py"


@pytest.mark.exhaustive
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=name)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_a_notebook_runs_and_is_stored_with_its_outputs(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    stored = [bool(cell.get("outputs")) for cell in notebook.cells]
    nbclient.execute(notebook, cwd=tmp_path)
    assert any(stored)
    assert stored == [bool(cell.get("outputs")) for cell in notebook.cells]
