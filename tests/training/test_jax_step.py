"""The exported step, split over CPU devices."""

import dataclasses
import functools
import re

import numpy as np
import pytest
import tensorflow as tf

from configs.hardware import Hardware
from launch.plan.work import count_collectives, layer_of
from model import norm
from model.ops.form import TEXTBOOK, TpuRules, choose_form
from tests.model.backbones import tiny_backbones  # noqa: F401
from tests.networks import Stepper, largest_difference, random_batch, small_gan
from training.step import TrainStep

pytestmark = pytest.mark.jax
jax = pytest.importorskip("jax")

from training import jax_mesh, jax_program  # noqa: E402

SUMS = ("all-reduce", "reduce-scatter")
SETTINGS = {"batch_size": 8, "adam_epsilon": 1e-2, "augment": "cutout", "cr_real": 1}
EVERY_OPTION = {
    "architecture": "biggan_deep", "resolution": "16x24", "attention_resolution": 8,
    "augment": "color,translation,cutout", "ada_target": 0.6, "lecam": 0.3, "cr_real": 1,
    "cr_fake": 1, "r1_gamma": 1, "accumulation": 2, "freeze_d": 1, "batch_size": 16,
    "d_warmup_steps": 2,
}  # fmt: skip

OTHER_RECIPES = [
    {
        "architecture": "biggan_light", "optimizer": "muon", "reuse_fakes": True, "ema_ramp": 0.1,
        "traits": 4,
    },
    {"discriminator": "projected", "backbone": "dinov2_small", "batch_size": 8},
    {
        "discriminator": "both", "last_layer": "san", "d_conditioning": "d2dce", "batch_size": 8,
        "loss": "relativistic", "r2_gamma": 1,
    },
]  # fmt: skip


def compiled(step, devices):
    exported = jax_program.export_step(step, step.gan.image_shape)
    mesh = jax_mesh.mesh_of(jax.devices()[:devices])
    return exported, jax_mesh.compile_step(exported, mesh, jax_program.sharded_places(step))


def stepped(devices, **more):
    hardware = Hardware("cpu", devices, is_partitioned=True)
    stepper = Stepper(choose_form(small_gan(**SETTINGS)[0], hardware), **SETTINGS, **more)
    layout, (_, program) = stepper.step.layout, compiled(stepper.step, devices)
    batch = [rows[None, None] for rows in stepper.batch]
    state, number, _ = program(list(layout.pack(stepper.first).values()), np.int32(6), *batch)
    assert number == 7
    return layout.unpack(dict(zip(layout.shapes, map(np.array, state), strict=True))), program


@functools.cache
def alone():
    return stepped(1)


def distance_from_one_device(arrays):
    suffixes = ("/adam_v", "kernel", "/u", "/ema", "/moments")
    return max(largest_difference(arrays, alone()[0], suffix) for suffix in suffixes)


def test_four_devices_make_the_update_that_one_makes_with_a_quarter_of_the_work_each():
    arrays, program = stepped(4)
    assert distance_from_one_device(arrays) < 1e-3
    assert count_collectives(program.as_text()).keys() == {"all-reduce"}
    assert program.cost_analysis()["flops"] < 0.3 * alone()[1].cost_analysis()["flops"]
    assert program.memory_analysis().alias_size_in_bytes >= sum(
        value.nbytes for value in arrays.values()
    )


def test_the_compiler_keeps_the_names_by_which_a_plan_tells_the_layers_apart():
    lines = alone()[1].as_text().splitlines()
    blocks = ["generator/block0", "generator/block1", "generator/to_image"]
    blocks += [f"discriminator/block{number}" for number in range(3)]
    convolutions = [
        layer_of(line.partition("op_name=")[2]) for line in lines if " convolution(" in line
    ]
    assert set(convolutions) - {"other"} == set(blocks)
    assert {"optimizer", "spectral_norm"} <= set(map(layer_of, lines))


def test_a_sharded_state_gets_the_same_update_and_no_image_leaves_its_device(monkeypatch):
    monkeypatch.setattr(jax_mesh, "_FEWEST_TO_SHARD", 256)
    arrays, program = stepped(4, shard_state=True)
    assert distance_from_one_device(arrays) < 1e-3
    own, whole = (p.memory_analysis().argument_size_in_bytes for p in (program, alone()[1]))
    assert own < 0.4 * whole
    assert count_collectives(program.as_text()).keys() <= {*SUMS, "all-gather"}
    gathered = re.findall(r"= f32\[([\d,]+)\]\S* all-gather", program.as_text())
    assert gathered and not [shape for shape in gathered if re.match(r"(8|16|24),\d+,", shape)]


def test_the_comparison_catches_batch_norm_per_device(monkeypatch):
    alone()
    shared = norm._Norm._normalize

    def per_device(layer, forward, x, gain, shift):
        shared(layer, forward, x, gain, shift)  # Records the same moving moments.
        shares = tf.reshape(x, [4, -1, x.shape[3]])
        mean, variance = tf.nn.moments(shares, [1], keepdims=True)
        normal = tf.reshape((shares - mean) * tf.math.rsqrt(variance + norm.EPSILON), x.shape)
        return normal * (1 + gain) + shift

    monkeypatch.setattr(norm._Norm, "_normalize", per_device)
    assert distance_from_one_device(stepped(4)[0]) > 1e-2


@pytest.mark.usefixtures("tiny_backbones")
@pytest.mark.parametrize(
    "settings", [EVERY_OPTION, {"rematerialize": True, "d_steps": 2}, *OTHER_RECIPES]
)
def test_a_tpu_s_program_holds_no_custom_call_and_only_sums_across_devices(settings):
    config, gan = small_gan(**settings)
    form = choose_form(config, Hardware("tpu", 4, "v5e", True, is_partitioned=True))
    form = dataclasses.replace(form, tpu=TpuRules(fold_from_pixels=64))
    exported, program = compiled(TrainStep(config, gan, form), 4)
    module = exported.mlir_module()
    assert "custom_call" not in module
    assert re.search(r"stablehlo.convolution.*xbf16>", module)
    assert ("optimization_barrier" in module) == config.rematerialize
    assert count_collectives(program.as_text()).keys() == {"all-reduce"}


def precisions(exported):
    """Whether each product asks for the highest precision."""
    products = re.findall(r"stablehlo\.(?:convolution|dot).*", exported.mlir_module())
    return {"HIGHEST" in product for product in products}


@pytest.mark.parametrize("precision, is_highest", [("float32", True), ("bfloat16", False)])
def test_float32_asks_a_tpu_for_whole_products(precision, is_highest):
    config, gan = small_gan(precision=precision)
    form = choose_form(config, Hardware("tpu", 1, "v5e", True, is_partitioned=True))
    exported = jax_program.export_step(TrainStep(config, gan, form), gan.image_shape)
    assert precisions(exported) == {is_highest}
    assert tf.config.experimental.tensor_float_32_execution_enabled()


def test_so_do_sampling_and_scoring():
    square = jax.ShapeDtypeStruct((4, 4), np.float32)
    assert precisions(jax_program.export(tf.matmul, square, square)) == {True}


def test_images_that_come_as_planes_are_transposed_on_the_device():
    class Spy(TrainStep):
        def on_passes(self, state, images, labels, noise, replicas):
            corner = tf.cast(tf.reshape(images[0, 0, 1, 2, 3:6], [-1]), tf.float32)
            return state, dict(zip(self.statistics, tf.unstack(corner), strict=False))

    step = Spy(*small_gan(resolution="16x24"), TEXTBOOK)
    images, labels = random_batch(step.gan, 4)
    state = [np.zeros(shape, np.float32) for shape in step.layout.shapes.values()]
    planes = images.transpose(0, 3, 1, 2)[None, None]
    exported = jax_program.export_step(step, (3, 16, 24))
    *_, seen = exported.call(state, np.int32(0), planes, labels[None, None])
    np.testing.assert_array_equal(seen, images[1, 2, 3:6].ravel()[:7])
