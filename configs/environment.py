"""Imports TensorFlow with the settings that it only reads at import."""

import logging
import os
import platform
import sys
import tempfile
import warnings
from types import ModuleType

from configs.errors import UserError

_DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # A cached size makes a file that another process has lengthened read short.
    "GCS_STAT_CACHE_MAX_AGE": "0",
}


def load_tensorflow() -> ModuleType:
    """Call before importing any module that imports TensorFlow.

    Set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's own messages.
    """
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"]
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    if platform.machine() in ("x86_64", "AMD64"):
        # TensorFlow leaves oneDNN off on AMD and on older Intel processors.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "3":
        return _import_tensorflow()
    tensorflow = _import_with_stderr_held()
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    return tensorflow


def _import_tensorflow() -> ModuleType:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import tensorflow
    except ModuleNotFoundError as error:
        raise UserError(
            f"TensorFlow cannot be imported ({error}). In a checkout, run `make setup` and "
            "use .venv/bin/python. On a TPU VM, see docs/tpu.md."
        ) from None
    return tensorflow


def _import_with_stderr_held() -> ModuleType:
    """Some of the import's messages come from C++ before any log level applies."""
    sys.stderr.flush()
    screen = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            return _import_tensorflow()
        finally:
            os.dup2(screen, 2)
            os.close(screen)
