"""The manual's examples and the notebooks run, and print what the text says."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from programs import under_python

import distal_legate as dl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = ROOT / "docs" / "api.md"
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
#: A block of code, and the block that shows its output if one follows.
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_a_pages_examples_run_and_print_what_it_shows(page):
    examples = EXAMPLE.findall(page.read_text())
    output = under_python("print(end='\\f')\n".join(code for code, _ in examples))
    assert not output.stderr
    for (_, shown), printed in zip(examples, output.stdout.split("\f"), strict=True):
        assert not shown or printed == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_reference_has_every_public_name():
    text = REFERENCE.read_text()
    documented = re.findall(r"^::: distal_legate\S*\.(\w+)$", text, re.MULTILINE)
    rows = re.findall(r"^\| (?:Levels|Formats) \|(.*)", text, re.MULTILINE)
    constants = re.findall(r"`(\w+)`", "".join(rows))
    assert set(dl.__all__) <= {*documented, *constants}


@pytest.mark.slow
def test_the_manual_builds_without_a_warning(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    pytest.importorskip("mkdocstrings", reason="the docs extra has it")
    subprocess.run(command, cwd=ROOT, check=True, timeout=120)
    assert "Evaluate an Einstein summation" in (tmp_path / "api" / "index.html").read_text()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_a_notebook_is_stored_without_outputs(path):
    assert not any(cell.get("outputs") for cell in json.loads(path.read_text())["cells"])


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_a_notebook_runs_in_a_kernel_and_draws(path):
    under_python(f"""
        import nbclient, nbformat

        notebook = nbformat.read({json.dumps(str(path))}, as_version=4)
        nbclient.NotebookClient(notebook, timeout=100).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        # IPython shows the failure of a picture as an output, and carries on.
        bad = [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
        assert not bad, bad
        assert any("<svg" in output.get("data", {{}}).get("text/html", "") for output in outputs)
    """)
