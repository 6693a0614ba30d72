"""Fetches weights once, into the user's cache."""

import http.client
import os
import urllib.request

from configs.console import Progress, log
from configs.errors import UserError
from evaluation.metrics.cancellation import stop_if_cancelled
from records import storage

_MEGABYTE = 1 << 20
_TIMEOUT_SECONDS = 60


def cache_path(*names: str) -> str:
    root = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return storage.join(storage.absolute(root), "biggan-tpu", *names)


def download(url: str, path: str, advice: str) -> None:
    """Saves `url` whole or not at all. `advice` tells the user what to do if that fails."""
    log.info(f"Downloading {url} to {path}")
    try:
        with (
            urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            storage.open_write(path) as file,
        ):
            expected, received = int(response.headers.get("Content-Length", 0)), 0
            with Progress("Downloading", -(-expected // _MEGABYTE), "MB") as progress:
                while block := response.read(_MEGABYTE):
                    stop_if_cancelled()
                    received += file.write(block)
                    progress.advance()
            if received < expected:
                raise OSError(f"it ended after {received} of {expected} bytes")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"Cannot download {url} ({error}). {advice}") from error
