"""Executes one notebook on the Deno kernel: execute.py NOTEBOOK OUTPUT."""

import os
import sys

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionComplete, CellExecutionError, CellTimeoutError


class PatientClient(NotebookClient):
    """Deno's kernel can send a cell's value after it says "idle", so this waits for both."""

    idle_cell = None

    def process_message(self, msg, cell, cell_index):
        try:
            super().process_message(msg, cell, cell_index)
        except CellExecutionComplete:
            self.idle_cell = cell_index
        ended = any(output.output_type in ("execute_result", "error") for output in cell.outputs)
        if ended and self.idle_cell == cell_index:
            raise CellExecutionComplete


source, target = sys.argv[1:]
notebook = nbformat.read(source, as_version=4)
try:
    PatientClient(
        notebook,
        kernel_name="deno",
        timeout=600,
        iopub_timeout=10,
        raise_on_iopub_timeout=True,
        record_timing=False,
        shutdown_kernel="immediate",
        resources={"metadata": {"path": os.path.dirname(source)}},
    ).execute()
except CellExecutionError as error:
    sys.exit(" ".join(f"{error.ename}: {error.evalue}".split()))
except CellTimeoutError as error:
    sys.exit("A cell gave no output: " + " ".join(str(error).split()))
nbformat.write(notebook, target)
