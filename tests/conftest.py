import importlib.util
import logging
import os
import sys

import pytest

from configs.environment import load_tensorflow
from plumbing.console import log

# Google's libraries would otherwise look for the metadata server. Commands inherit these.
os.environ.update(
    NO_GCE_CHECK="true",
    TPU_SKIP_MDS_QUERY="1",
    TPU_LOAD_LIBRARY="0",  # Leaves a TPU VM's chips to the commands that the tests start.
    GOOGLE_AUTH_TOKEN_FOR_TESTING="test",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_ROOT="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    JAX_NUM_CPU_DEVICES="4",
    JAX_PLATFORMS="cpu",
    JAX_DISABLE_MOST_OPTIMIZATIONS="1",  # Compiling takes far longer than the tests' few steps.
)
tf = load_tensorflow()  # Before another conftest.py imports it without our settings.


def pytest_addoption(parser):
    parser.addoption("--tpu", help="The TPU for the tests marked tpu: a name, or local.")
    parser.addoption("--tpu-bucket", help="A gs:// folder for those tests; a remote TPU needs it.")


def pytest_configure(config):
    log.setLevel(logging.INFO)
    # Replicas for the tests of tf.distribute, which can only be asked for before the first op.
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 4)


@pytest.fixture(scope="session", autouse=True)
def _caches_stay_out_of_the_home_folder(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_compilation_cache_dir", folder)


def pytest_runtest_setup(item):
    if item.get_closest_marker("jax") and not importlib.util.find_spec("jax"):
        pytest.skip("JAX is not installed: run `make test-jax`")
    if item.get_closest_marker("tpu") and not item.config.getoption("--tpu"):
        pytest.skip("no TPU was given: pass --tpu=NAME")
    if item.get_closest_marker("estimator") and not importlib.util.find_spec(
        "tensorflow_estimator"
    ):
        pytest.skip("TPUEstimator ends with TensorFlow 2.15")
