"""The manual's page on Python, cell by cell in a real Jupyter kernel."""

import json
import os
import re
import sys

import nbformat
from nbclient import NotebookClient

from tests.support import ROOT


def test_the_page_runs_and_shows_its_results(tmp_path, monkeypatch):
    kernel = tmp_path / "kernels" / "here"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "here"}))
    monkeypatch.setenv("JUPYTER_PATH", os.fspath(tmp_path))
    sources = re.findall(
        r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text("utf-8")
    )
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(
        notebook, kernel_name="here", resources={"metadata": {"path": tmp_path}}
    ).execute()

    def shown_by(call, kind):
        cell = next(cell for cell in notebook.cells if call in cell.source)
        return "".join(output.get("data", {}).get(kind, "") for output in cell.outputs)

    assert "train" in shown_by("beam_jobs.plan(", "text/html")
    assert "write" in shown_by("beam_jobs.run(", "text/plain")
    assert "<td>example_id</td>" in shown_by("beam_jobs.open(", "text/html")
