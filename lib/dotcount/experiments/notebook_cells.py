"""Running a notebook's experiment without Jupyter, so that each table is defined once."""

import json
import linecache
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any


def run_experiment_cells(path: Path, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The variables after its cells tagged `parameters` and `experiment`, with `parameters` set as papermill would."""
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    variables: dict[str, Any] = {"__name__": "__main__"}
    for number, cell in enumerate(cells, 1):
        tags = set(cell["metadata"].get("tags", []))
        if tags & {"parameters", "experiment"}:
            source, name = "".join(cell["source"]) + "\n", f"{path.name}, cell {number}"
            linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)  # for the code digest
            with chdir(path.parent):
                exec(compile(source, name, "exec", dont_inherit=True), variables)
        if "parameters" in tags:
            variables.update(parameters)
    return variables
