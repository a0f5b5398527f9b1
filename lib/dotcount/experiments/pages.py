"""Publishing executed notebooks as pages: `python -m dotcount.experiments.pages FOLDER [demo]`.

A page is the notebook itself and an HTML copy, which for an experiment leaves out the code. It goes into the folder of
the scale that it shows.
"""

import os
import sys
from html import escape
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter
from nbconvert.filters import markdown2html_mistune

from dotcount.data.datasets import REPOSITORY
from dotcount.experiments.index import Page, facts_of, fill_in_excerpts, index_text
from dotcount.files import write_text

STYLE = """
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; font: 16px/1.5 system-ui, sans-serif; color: #222 }
table { border: none; border-collapse: collapse; margin: 1rem 0; display: block; overflow-x: auto; font-size: 14px }
th, td { padding: 0.25rem 0.7rem; border: none; border-bottom: 1px solid #ddd; text-align: left }
img { max-width: 100%; height: auto }
pre { overflow-x: auto }
.input_area { background: #f5f5f5; padding: 0 0.7rem; font-size: 14px }
.anchor-link { display: none }
"""
WIDGET = "application/vnd.jupyter.widget-view+json"
BACK = "[All results](../../README.md)"


def publish(executed: Path, results: Path, default_scale: str) -> None:
    """A notebook in which nothing was measured gets no page. One without a table goes to `default_scale`."""
    notebook = nbformat.read(executed, as_version=4)
    page = Page(executed.stem, notebook)
    if page.scale and not page.completeness:
        return
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.get("tags", [])}  # papermill's times would change the file on every run
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for output in cell.outputs:
                output.get("data", {}).pop(WIDGET, None)  # it needs a kernel, so its plain text is shown
                if "text" in output:
                    output.text = output.text.replace(f"{REPOSITORY}{os.sep}", "")
    for key in ("papermill", "widgets"):
        notebook.metadata.pop(key, None)
    opening = [BACK] if default_scale != "demo" else []
    title, _, question = notebook.cells[0].source.partition("\n")
    answer = f"**Answer.** {page.answer}" if page.answer else ""
    notebook.cells[0].source = "\n\n".join([*opening, title, answer, question])
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
    target = results / (page.scale or default_scale) / "notebooks" / executed.name
    write_text(target, nbformat.writes(notebook))
    notebook.cells = [cell for cell in notebook.cells if not any(facts_of(cell, "answer"))]  # it is at the top
    left_out = {"exclude_input": bool(answer), "exclude_input_prompt": True, "exclude_output_prompt": True}
    exporter = HTMLExporter(template_name="basic", **left_out)
    _write_html(target.with_suffix(".html"), page.title, exporter.from_notebook_node(notebook)[0])


def rendered_pages(results: Path) -> list[Page]:
    """Each notebook's pages: that of the `full` scale first, unless that of the `cpu` scale is more complete."""
    pages = [
        Page(path.stem, nbformat.read(path, as_version=4), folder=path.parent.relative_to(results).as_posix())
        for path in [*results.glob("full/notebooks/*.ipynb"), *results.glob("cpu/notebooks/*.ipynb")]
    ]
    return sorted(pages, key=lambda page: (page.name, -page.completeness))


def write_index(results: Path) -> None:
    """The index, and the excerpts that the README and the manual show."""
    pages = rendered_pages(results)
    write_text(results / "README.md", text := index_text(pages))
    _write_html(results / "index.html", "Results", markdown2html_mistune(text))
    for manual_page in [results.parent / "README.md", *results.parent.glob("docs/*.md")]:
        write_text(manual_page, fill_in_excerpts(manual_page.read_text(encoding="utf-8"), pages))


def _write_html(path: Path, title: str, body: str) -> None:
    body = body.replace('href="../../README.md"', 'href="../../index.html"')
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    write_text(path, f'<!DOCTYPE html>\n<html lang="en">{head}<style>{STYLE}</style>\n<body>{body}</body></html>\n')


if __name__ == "__main__":
    is_demo = sys.argv[2:] == ["demo"]
    for executed in sorted(Path(sys.argv[1]).rglob("*.ipynb")):
        publish(executed, REPOSITORY / "results", "demo" if is_demo else "full")
    if not is_demo:
        write_index(REPOSITORY / "results")
