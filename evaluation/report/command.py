"""`--mode=report`, and the refreshes that training asks for."""

import threading

import tensorflow as tf

from evaluation.report import copying
from evaluation.report.comparison import render_comparison
from evaluation.report.page import render_page
from plumbing import storage
from plumbing.console import log
from plumbing.errors import UserError
from plumbing.outputs import Files
from training import checkpoints
from training.devices import Placement
from training.run import RunFolder

REPORT_FILE = "report.html"
COMPARISON_FILE = "comparison.html"

# Held from reading to writing, so that an older page never replaces a newer one.
_rendering = threading.Lock()


def report(run: RunFolder) -> str:
    """Returns the page's path."""
    config = run.config
    if config.checkpoint:
        checkpoints.find_step(run.path, config.checkpoint)
    path = config.output or run.file(COMPARISON_FILE if config.compare_with else REPORT_FILE)
    page = Files("report", [path], overwrite=config.overwrite, inputs=[config.data_dir])
    if config.compare_with:
        html = render_comparison(run)
    else:  # With --output, the run folder may be read-only.
        html = render_page(run, _search(run, keep=not config.output))
    page.write(html.encode(errors="replace"))
    log.info(f"Wrote {page.paths[0]}")
    return page.paths[0]


def refresh_report(run: RunFolder, *, search: bool = False, on: Placement = None) -> str:
    """Writes the run's report.html, unless it was edited, and returns its path. For any thread.

    Without `search` it runs no network and reads no data, and shows the last search for copies.
    """
    path, found = (
        run.file(REPORT_FILE),
        _search(run, True, on) if search else copying.last_search(run),
    )
    with _rendering:
        try:
            page = Files("report", [path])
        except UserError:
            log.warning(
                f"{path} has been edited, and is not refreshed. Rename it to get a new one."
            )
        else:
            page.write(render_page(run, found).encode(errors="replace"))
    return path


def _search(run: RunFolder, keep: bool, on: Placement = None) -> bytes:
    try:
        png = copying.search(run, checkpoints.find_step(run.path, run.config.checkpoint), on)
    except (UserError, OSError, tf.errors.OpError) as error:  # The rest is still worth having.
        log.warning(f"The report leaves out the search for copies. {error}")
        return b""
    if keep:
        storage.write_bytes(run.file(copying.FILE), png)
    return png
