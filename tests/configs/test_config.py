import dataclasses
import json
import random
import subprocess
import sys

import pytest

from configs.config import FIELDS, Config
from configs.flags import help_text, parse_flags
from configs.geometry import geometry_of, is_buildable, nearest_sizes
from configs.hardware import Hardware
from configs.modes import MODES
from configs.option import spell
from configs.presets import PRESETS
from configs.resolve import Parent, check_config, resolve
from configs.size import Size
from configs.stages import to_length, with_later_sizes
from launch.options import Options
from launch.pace import seconds_left
from plumbing.errors import UserError
from tests.networks import description
from tests.support import ROOT, tiny_run

TPU = Hardware("tpu", 8, "v3", True)


def new_config(*arguments):
    return resolve(*arguments)[:2]


def test_spellings_of_flags():
    given = parse_flags(
        ["--data-dir", "a-b", "--no-preflight", "--mirror", "--train_steps=1e3", "--mode=TRAIN"]
        + ["--resolution=64X128", "--augment=Color, cutout", "--metrics=none"]
    )
    assert given == {
        "data_dir": "a-b",
        "preflight": False,
        "mirror": True,
        "train_steps": 1000,
        "mode": "train",
        "resolution": Size(64, 128),
        "augment": ("color", "cutout"),
        "metrics": (),
    }


def test_every_field_is_a_flag_and_is_in_the_help():
    for name, field in FIELDS.items():
        assert parse_flags([f"--{name}={spell(field.default)}"]) == {name: field.default}
        assert f"{name} " in help_text()


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--batchsize=4"], "no flag --batchsize. Did you mean --batch_size"),
        (["--batch_size=0"], "--batch_size=0 .* at least 1"),
        (["--batch_size=2.5"], "whole number"),
        (["--g_lr=nan"], "--g_lr=nan"),
        (["--engine=keras"], "one of auto, estimator, strategy"),
        (["--augment=color,blur"], "one of color, translation, cutout"),
        (["--resolution=big"], "height x width"),
        (["--data_dir=my", "photos"], "'photos' belongs to no flag"),
        (["--ch"], "Missing value"),
        (["--tpu=mine"], "without --use_tpu"),
        (["--train_steps=1", "--train_kimg=1"], "Give one"),
        (["--mode=eval", "--checkpoint=newest"], "a step, latest, best or all"),
    ],
)
def test_bad_flags_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        parse_flags(arguments)


def test_any_value_is_parsed_or_refused_cleanly():
    rng = random.Random(0)
    pieces = ["", "-", "1", "0", ".", "e9", "x", ",", " ", "inf", "none", "é", "²", "9" * 30, "\0"]
    refused = 0
    for _ in range(400):
        name, text = rng.choice(list(FIELDS)), "".join(rng.choices(pieces, k=rng.randint(1, 3)))
        try:
            assert type(parse_flags([f"--{name}={text}"])[name]) is type(FIELDS[name].default)
        except UserError as error:
            refused += 1
            assert "--" in str(error)
    assert 0 < refused < 400


@pytest.mark.parametrize("argument, code", [("--help", 0), ("--batch_size=x", 2)])
def test_help_and_flag_errors_need_no_tensorflow(argument, code):
    command = [sys.executable, "-X", "importtime", ROOT / "main.py", argument]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == code and "--batch_size" in result.stdout + result.stderr
    assert "absl" in result.stderr and "tensorflow" not in result.stderr


def test_a_config_is_frozen_and_survives_json():
    config = Config(resolution="16x24", augment="color", g_lr=3e-4)
    assert Config(**json.loads(json.dumps(config.to_json()))) == config
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.ch = 1


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"demo"}))
def test_a_preset_is_valid_and_keeps_its_recipe_on_small_data(name):
    config, _ = new_config({}, PRESETS[name], description(size=(512, 512)), TPU)
    wanted = {"recipe": "biggan", **PRESETS[name], "save_checkpoints_minutes": 10}
    if name.startswith("light"):
        wanted |= {"architecture": "biggan_light", "optimizer": "muon", "reuse_fakes": True}
        wanted |= {"g_lr": 5e-4, "d_lr": 2e-3, "ema_ramp": 0.125}
    wanted = Config(**wanted)
    assert dataclasses.replace(config, labels="none", resolution=wanted.resolution) == wanted


def test_a_flag_beats_the_run_folder_which_beats_the_preset(tmp_path):
    given = {"model_dir": str(tiny_run(tmp_path)), "config": "cifar10", "g_lr": 0.5}
    config = Options(given).draft
    assert (config.g_lr, config.ch, config.d_steps) == (0.5, 2, 1)
    config = Options({**given, "model_dir": str(tmp_path / "new")}).draft
    assert (config.g_lr, config.ch, config.d_steps) == (0.5, 64, 4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_reads_as_editors_save_it(tmp_path, encoding):
    file = tmp_path / "My Config.JSON"
    file.write_bytes(
        '{\r\n "CH": "12", "batch-size": 6.0, "augment": ["color"]}\r\n'.encode(encoding)
    )
    config = Options({"config": str(file), "model_dir": str(tmp_path / "run")}).draft
    assert (config.ch, config.batch_size, config.augment) == (12, 6, ("color",))


@pytest.mark.parametrize(
    "text, message",
    [("{", "not valid JSON"), ("[]", "one JSON object"), ('{"chh": 1}', "Did you mean --ch")],
)
def test_a_bad_config_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(UserError, match=f"mine.json.*{message}"):
        Options({"config": str(tmp_path / "mine.json"), "model_dir": str(tmp_path / "run")})


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"attention_resolution": 64}, "one of 8, 16, or 0"),
        ({"ada_target": 0.6}, "Add --augment"),
        ({"freeze_d": 5}, "has 4 blocks"),
        ({"architecture": "biggan_deep", "conditioning": "per_class"}, "needs --conditioning"),
        ({"resolution": "218x178"}, "--resolution=192x160 or --resolution=224x192"),
    ],
)
def test_flags_that_cannot_work_together(settings, message):
    with pytest.raises(UserError, match=message):
        check_config(Config(**settings))


@pytest.mark.parametrize(
    "size, seed", [((128, 256), (4, 8)), ((768, 512), (6, 4)), ((28, 28), (7, 7))]
)
def test_seeds_of_other_shapes(size, seed):
    assert geometry_of(Size(*size)).seed == seed


def test_every_size_has_a_buildable_neighbour_that_the_data_covers():
    rng = random.Random(0)
    for _ in range(3000):
        size = Size(*(int(2 ** rng.uniform(2, 13)) for _ in range(2)))
        nearest = nearest_sizes(size)
        assert nearest and all(map(is_buildable, nearest))
        if min(size) >= 16:
            assert nearest[0].height <= size.height and nearest[0].width <= size.width


def test_auto_follows_the_data_and_the_hardware_and_gives_reasons():
    few, many = description(count=1000, size=(256, 256)), description(count=10**6, size=(128, 128))
    on_cpu, _ = new_config({}, None, few, Hardware())
    small, _ = new_config({}, None, few, TPU)
    large, _ = new_config({}, None, many, Hardware("tpu", 128))
    assert on_cpu.ch < small.ch < large.ch and small.resolution == (256, 256)
    assert small.batch_size % 8 == 0 and large.batch_size == 2048
    assert (on_cpu.recipe, small.recipe, large.recipe) == ("pyramid", "pyramid", "biggan")
    plain, reasons = new_config({"recipe": "biggan"}, None, few, TPU)
    assert small.augment and not large.augment and "1000 images" in reasons["augment"]
    longer, _ = new_config({"recipe": "light", "train_steps": 7000}, None, few, Hardware())
    brief, _ = new_config(
        {"recipe": "light", "train_steps": 900}, None, few, Hardware()
    )  # 28 passes.
    assert not brief.augment and (longer.ada_target, longer.ada_kimg) == (0.3, 100)
    assert plain.ada_target == 0.2
    assert on_cpu.ema_decay == 0.999 and 0.9995 < large.ema_decay <= 0.9999


@pytest.mark.parametrize(
    "given, side, hardware, recipe",
    [
        ({}, 256, Hardware(), ("pyramid", "muon", 2e-3, 2e-3)),
        ({"init_from": "run"}, 256, Hardware(), ("pyramid", "muon", 5e-4, 2e-3)),
        ({"ch": 32, "augment": ()}, 32, Hardware(), ("biggan_light", "muon", 5e-4, 2e-3)),
        ({}, 64, TPU, ("biggan_light", "muon", 5e-4, 2e-3)),
        ({}, 128, TPU, ("pyramid", "muon", 2e-3, 2e-3)),
        ({"recipe": "biggan"}, 128, TPU, ("biggan", "adam", 1e-4, 4e-4)),
        ({"recipe": "light"}, 128, TPU, ("biggan_light", "muon", 5e-4, 2e-3)),
        ({"recipe": "biggan"}, 32, Hardware(), ("biggan", "adam", 5e-4, 1e-3)),
        ({"recipe": "biggan"}, 32, TPU, ("biggan", "adam", 2e-4, 2e-4)),
    ],
)
def test_a_recipe_sets_the_networks_the_optimiser_and_the_rates(given, side, hardware, recipe):
    config, _ = new_config(given, None, description(count=50_000, size=(side, side)), hardware)
    assert (config.architecture, config.optimizer, config.g_lr, config.d_lr) == recipe
    assert config.reuse_fakes == (config.optimizer == "muon")


@pytest.mark.parametrize("preset", [None, PRESETS["demo"]])
@pytest.mark.parametrize("recipe", ["light", "biggan"])
@pytest.mark.parametrize(
    "flag",
    [
        *({"g_lr": 1e-4}, {"d_lr": 0.0}, {"d_steps": 1}, {"lecam": 0.0}, {"lecam": 0.3}),
        *({"discriminator": "biggan"}, {"discriminator": "both"}, {"optimizer": "adam"}),
        *({"architecture": "biggan"}, {"conditioning": "per_class"}, {"r1_gamma": 1.0}),
    ],
)
def test_any_other_flag_changes_its_own_value_alone(preset, recipe, flag):
    def settled(**given):
        return new_config({"recipe": recipe, **given}, preset, description(), Hardware())[0]

    assert settled(**flag) == dataclasses.replace(settled(), **flag)


@pytest.mark.parametrize("given", [{}, {"discriminator": "biggan"}, {"accumulation": 3}])
@pytest.mark.parametrize(
    "size, hardware, hours, sides",
    [
        ((96, 96), TPU, 1, [96]),
        ((256, 384), TPU, 1, [64, 128, 256]),
        ((1024, 1024), TPU, 1, [64, 128, 1024]),
        ((192, 192), Hardware(), 1, [96, 192]),
        ((256, 256), Hardware(), 0.2, [64]),
        ((256, 256), Hardware(), 1, [64, 128]),
        ((256, 256), Hardware(cores=8), 1, [64, 128, 256]),
    ],
)
def test_large_pictures_are_learnt_small_first(size, hardware, hours, sides, given):
    config, _, plan = resolve(
        given | {"train_hours": hours}, None, description(size=size), hardware
    )
    stages = [stage.of(config) for stage in plan]
    assert list(dict.fromkeys(min(stage.trained_size) for stage in stages)) == sides
    assert config.resolution == size and config.traits == 16
    assert all(stage.has_backbone == ("discriminator" not in given) for stage in stages)
    assert len({stage.backbone_resolution for stage in stages}) == 1  # Or the traits would move.
    assert all(stage.pass_batch(hardware.replicas) for stage in stages)


@pytest.mark.parametrize(
    "before, hours, given, sides, minutes",
    [
        (1 / 3, 1, {}, [64, 128], [25, 15]),
        (1 / 3, 0.4, {}, [64], [4]),
        (1, 8, {}, [64, 128, 256], [0, 360, 60]),
        (1, 8, {"train_resolution": 64}, [64], [420]),
    ],
)
def test_more_hours_bring_the_sizes_that_fewer_left_out(before, hours, given, sides, minutes):
    data = description(size=(256, 256))
    config, _, plan = resolve(given | {"train_hours": before}, None, data, Hardware(cores=1))
    config, step = dataclasses.replace(config, train_hours=hours), plan[-1].until
    plan = to_length(plan, config, step, 0, 3600 * (hours - before))
    plan, config = with_later_sizes(plan, config, before, Hardware(cores=1), step)
    assert [min(stage.of(config).trained_size) for stage in plan] == sides
    assert [x / 60 for x in seconds_left(plan, step)] == pytest.approx(minutes, abs=0.1)


@pytest.mark.parametrize("hours, speed, ch", [(1, 0.4, 8), (1, 3, 16), (8, 3, 32), (99, 99, 64)])
def test_more_work_buys_a_wider_network(hours, speed, ch):
    data = description(size=(256, 256))
    assert resolve({"train_hours": hours}, None, data, Hardware(), speed=speed).config.ch == ch


@pytest.mark.parametrize("count, augment", [(3000, 1), (300, 3)])
def test_the_pyramid_always_shifts_and_augments_fully_what_it_sees_often(count, augment):
    config, _ = new_config({}, None, description(count=count, size=(128, 128)), Hardware())
    assert "shift" in config.augment and len(config.augment) == augment
    assert not config.ada_target


def test_the_flag_replaces_a_preset_s_recipe_and_leaves_the_rest():
    data = description(size=(128, 128))
    light, _ = new_config({"recipe": "light"}, PRESETS["imagenet128"], data, TPU)
    assert (light.optimizer, light.d_lr, light.ch, light.batch_size) == ("muon", 2e-3, 96, 2048)
    plain, _ = new_config({"recipe": "biggan"}, PRESETS["light128"], data, TPU)
    assert (plain.architecture, plain.reuse_fakes, plain.d_lr) == ("biggan", False, 4e-4)


@pytest.mark.parametrize("preset", [None, PRESETS["demo"]])
def test_fine_tuning_keeps_the_size_and_the_recipe_and_downloads_no_discriminator(preset):
    parent = Parent(Config(resolution=16, architecture="biggan_deep"), has_discriminator=False)
    config, _ = new_config({}, preset, description(size=(64, 64)), Hardware(), parent)
    assert (config.resolution, config.architecture) == ((16, 16), "biggan_deep")
    assert (config.recipe, config.discriminator, config.d_warmup_steps) == ("biggan", "biggan", 200)


def test_every_flag_is_read_by_some_mode():
    assert {"mode", "model_dir"}.union(*MODES.values()) == set(FIELDS)


def test_every_attention_of_biggan_suits_the_light_networks():
    names = ("biggan", "biggan_light")
    for side in (16, 28, 64, 96, 1024):
        usual, light = (Config(resolution=side, architecture=name) for name in names)
        assert light.geometry.attention_sides == usual.geometry.attention_sides


def test_the_demo_follows_the_run_that_it_starts_from_and_a_stored_run_keeps_its_recipe(tmp_path):
    stored = str(tiny_run(tmp_path))
    given = {"model_dir": str(tmp_path / "new"), "config": "demo"}

    def settled(**more):
        options = Options(given | more)
        return options.settle(description(size=(16, 16)), Hardware(), options.open_source())[
            0
        ].config

    assert (settled().architecture, settled().decoding) == ("biggan_light", Config().decoding)
    tuned = settled(init_from=stored)
    assert (tuned.architecture, tuned.optimizer) == ("biggan", "adam")
    old = Options({"model_dir": stored}).draft
    assert (old.recipe, old.optimizer, old.decoding) == ("biggan", "adam", "whole")
    assert not (old.reuse_fakes or old.ema_ramp)


@pytest.mark.parametrize("augment", [(), ("color",)])
def test_auto_does_not_make_a_given_augmentation_adaptive(augment):
    config, _ = new_config({"augment": augment}, None, description(), Hardware())
    assert (config.augment, config.ada_target) == (augment, 0)


def test_auto_leaves_what_was_given():
    config, reasons = new_config({"ch": 5, "augment": ()}, None, description(), Hardware())
    assert (config.ch, config.augment) == (5, ()) and not {"ch", "augment"} & reasons.keys()
