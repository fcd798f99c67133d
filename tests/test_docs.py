"""The manual's examples and the notebooks run, and print what the text says."""

import json
import re
from pathlib import Path

import pytest
from programs import under_python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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
            assert f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower()


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs_in_a_kernel(path):
    under_python(f"""
        import nbclient, nbformat

        notebook = nbformat.read({json.dumps(str(path))}, as_version=4)
        nbclient.NotebookClient(notebook, timeout=100).execute()
    """)
