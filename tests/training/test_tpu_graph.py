"""Builds the real use_tpu=True graph, with no TPU, and stops before it would run."""

import collections
import dataclasses
from unittest import mock

import pytest
import tensorflow as tf

from configs.hardware import Hardware
from model.gan import build_gan
from model.norm import norm_channels
from model.ops.form import choose_form
from tests.model.backbones import tiny_backbones  # noqa: F401
from tests.support import tiny_run
from training import engine
from training.run import open_run
from training.state import initial_arrays
from training.step import TrainStep

pytestmark = pytest.mark.estimator


def tpu_graph(folder, cores, hosts, **flags):
    """The step, every op of its graph by type, and what each call of input_fn was given."""
    from tensorflow.python.tpu import tpu_system_metadata

    from training.estimator_engine import EstimatorEngine

    run = open_run(str(tiny_run(folder)), {"precision": "auto", "train_steps": 10})
    run = dataclasses.replace(run, config=dataclasses.replace(run.config, **flags))
    hardware, gan = Hardware("tpu", cores, "v3", has_bfloat16=True), build_gan(run.config, run.data)
    step = TrainStep(run.config, gan, choose_form(run.config, hardware))
    stint = engine.Stint(run, run.open_dataset(), step, initial_arrays(run.config, gan))
    metadata = tpu_system_metadata.TPUSystemMetadata(cores, hosts, cores // hosts, None, [])
    with (
        mock.patch.object(tpu_system_metadata, "_query_tpu_system_metadata", return_value=metadata),
        mock.patch.object(tf.compat.v1.estimator.Estimator, "_train_with_estimator_spec") as stop,
        mock.patch.object(engine, "input_fn", wraps=engine.input_fn) as inputs,
    ):
        EstimatorEngine(hardware).train(stint, monitor=None)
    spec = stop.call_args[0][0]
    initialised = {op.name for op in spec.scaffold.init_op.control_inputs}
    variables = spec.loss.graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
    to_restore = {v.op.name for v in variables if v.initializer.name not in initialised}
    assert to_restore == step.layout.shapes.keys()
    graph = spec.loss.graph.as_graph_def(add_shapes=True)
    ops = collections.defaultdict(list)
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        for node in nodes:
            ops[node.op].append(node)
    return step, ops, inputs.call_args_list


def shapes(node, attribute="_output_shapes"):
    return [tuple(tf.TensorShape(shape)) for shape in node.attr[attribute].list.shape]


@pytest.fixture(scope="module")
def eight_cores(tmp_path_factory):
    return tpu_graph(tmp_path_factory.mktemp("tpu"), 8, 1, batch_size=16, d_steps=2)


def test_infeed_is_static_uint8_images_and_float32_labels(eight_cores):
    _, ops, _ = eight_cores
    [replicate], [dequeue] = ops["TPUReplicateMetadata"], ops["InfeedDequeueTuple"]
    assert replicate.attr["num_replicas"].i == len(ops["InfeedEnqueueTuple"]) == 8
    assert [tf.as_dtype(t) for t in dequeue.attr["dtypes"].list.type] == [tf.uint8, tf.float32]
    assert shapes(dequeue, "shapes") == [(4, 3, 16, 16), (4, 4)]  # As ProGAN's records hold them.


def test_gradients_and_batch_norm_moments_are_summed_over_the_cores(eight_cores):
    step, ops, _ = eight_cores
    summed = collections.Counter(shapes(node)[0] for node in ops["CrossReplicaSum"])
    wanted = collections.Counter()
    for stacks, updates in (step.layout.discriminator, 2), (step.layout.generator, 1):
        for stack in stacks:
            wanted[step.layout.shapes[stack.key]] += updates * stack.like.trained
    for channels in norm_channels(step.gan.generator).values():
        wanted[2, channels] += 4  # Three passes forward, and one back.
    assert not wanted - summed


def test_the_host_call_keeps_every_statistic_for_the_loop(eight_cores):
    step, ops, _ = eight_cores
    assert len(ops["OutfeedDequeueTuple"]) == 8
    assert shapes(ops["OutfeedDequeueTuple"][0], "shapes") == [(1, len(step.statistics))]
    [queue], [enqueue], [dequeue] = (
        ops[name] for name in ("FIFOQueueV2", "QueueEnqueueV2", "QueueDequeueManyV2")
    )
    assert shapes(queue, "shapes") == [(len(step.statistics),)]
    assert enqueue.input[0] == dequeue.input[0] == queue.name and "CPU:0" in queue.device


def test_noise_is_stateless_and_knows_its_replica(eight_cores):
    _, ops, _ = eight_cores
    assert ops["XlaReplicaId"] and len(ops["StatelessRandomNormalV2"]) == 3
    assert not [op for op in ops if op.startswith("Random") or "PyFunc" in op]


def test_convolutions_are_bfloat16_and_the_state_is_float32(eight_cores):
    _, ops, _ = eight_cores

    def types(op, attribute="T"):
        return {tf.as_dtype(node.attr[attribute].type) for node in ops[op]}

    assert types("Conv2D") == {tf.bfloat16}
    assert types("CrossReplicaSum") == types("Rsqrt") == types("Sqrt") == {tf.float32}
    assert tf.bfloat16 not in types("VarHandleOp", "dtype")


def test_a_pod_with_every_option_gives_each_host_its_share(tmp_path):
    options = {"augment": "color,translation,cutout", "ada_target": 0.6, "lecam": 0.3}
    options |= {"cr_real": 1, "cr_fake": 1, "r1_gamma": 1, "rematerialize": True}
    options |= {"architecture": "biggan_deep", "resolution": "16x24", "freeze_d": 1}
    _, ops, inputs = tpu_graph(tmp_path, 32, 4, batch_size=64, accumulation=2, **options)
    assert [(call.kwargs["host"], call.kwargs["num_hosts"]) for call in inputs] == [
        (host, 4) for host in range(4)
    ]
    assert len(ops["InfeedEnqueueTuple"]) == len(ops["OutfeedDequeueTuple"]) == 32
    assert shapes(ops["InfeedDequeueTuple"][0], "shapes") == [(2, 16, 24, 3), (2, 4)]


def test_a_backbone_is_read_from_variables_and_the_graph_needs_no_file(tmp_path, tiny_backbones):  # noqa: F811
    tiny_backbones["resnet18"].write_bytes(b"")
    step, ops, _ = tpu_graph(tmp_path, 8, 1, batch_size=16, discriminator="projected")
    stem = step.layout.frozen["backbone/conv1/kernel"]
    assert stem in [shape for node in ops["ReadVariableOp"] for shape in shapes(node)]
