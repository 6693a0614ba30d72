"""Finding the latent and the label of a picture."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

import biggan_tpu
from plumbing.errors import Interrupted, UserError
from studio.projection.search import Search
from studio.targets import read_targets
from tests.evaluation.sampling_support import assert_same_images, contents, made_run
from tests.model.backbones import tiny_backbones  # noqa: F401
from tests.support import run_main
from training import checkpoints


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return made_run(tmp_path_factory.mktemp("projection") / "run", ch=4)


@pytest.fixture(scope="module")
def generator(run):
    return biggan_tpu.load(run.path)


def decibels(first, second):
    return 10 * np.log10(255**2 / (np.square(first - second.astype(float)).mean((1, 2, 3)) + 1e-9))


@pytest.mark.portable
def test_the_command_recovers_samples_and_their_classes(run, generator, tmp_path):
    samples = generator.sample(3, classes=[2, 0, 3], seed=4)
    assert decibels(samples.images, samples.images[[1, 2, 0]]).max() < 20
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/notes.txt").write_text("no picture")
    for name, image in zip(["a.png", "b.BMP", "c.png"], samples.images, strict=True):
        Image.fromarray(image).save(tmp_path / "photos" / name)
    flags = f"--images={tmp_path}/photos", f"--output={tmp_path}/x.png", "--project_steps=250"
    run_main("--mode=project", f"--model_dir={run.path}", *flags)
    found = np.load(tmp_path / "x.npz")
    assert found["labels"].tolist() == [2, 0, 3] and found["names"][1].endswith("b.BMP")
    again = generator.sample(latents=tmp_path / "x.npz").images
    assert_same_images(again, found["images"])
    assert decibels(again, samples.images).min() > 30
    np.testing.assert_allclose(found["psnr"], decibels(found["images"], samples.images), atol=0.01)
    first_pair = np.asarray(Image.open(tmp_path / "x.png"))[6:70:4, 6:134:4]
    np.testing.assert_array_equal(first_pair, np.hstack([samples.images[0], found["images"][0]]))
    assert [path.name for path in tmp_path.glob("cache/*/*")] == ["moments"]  # And no download.


def test_attributes_are_found_within_what_the_data_has(tmp_path):
    generator = biggan_tpu.load(made_run(tmp_path / "run", "attributes", channels=1).path)
    samples = generator.sample(2)
    found = generator.project(samples, project_steps=200)
    assert decibels(found.images, samples.images).min() > 30
    assert set(found.labels[:, :3].ravel()) <= {0, 1}
    assert (abs(found.labels[:, 3] - 50) <= 30).all()
    with pytest.raises(UserError, match="needs a run with classes"):
        generator.project(samples, classes=1)


def test_a_backbone_at_hand_is_used(generator, tiny_backbones, caplog, tmp_path):  # noqa: F811
    target, flags = generator.sample(1, classes=0), {"classes": [1, 3], "project_steps": 10}
    with_features = generator.project(target, **flags)
    assert "features of resnet18" in caplog.text
    moved = shutil.move(tiny_backbones["resnet18"].parent, tmp_path / "mine")
    caplog.clear()
    flag = f"--images={target.save(tmp_path / 'x.png')}", f"--backbone_dir={moved}"
    flag += "--perceptual=resnet18", "--project_steps=10"
    run_main("--mode=project", f"--model_dir={generator.run.path}", *flag)
    assert "features of resnet18" in caplog.text
    plain = generator.project(target, **flags)
    assert "--perceptual=resnet18" in caplog.text and not tiny_backbones["resnet18"].exists()
    assert {*plain.labels, *with_features.labels} <= {1, 3}
    assert np.abs(plain.z - with_features.z).max() > 0.01


def test_a_stopped_projection_keeps_the_best_so_far(run, generator, tmp_path, monkeypatch):
    samples, evaluate, calls = generator.sample(2), Search._evaluate, iter(range(30))

    def interrupted(*given):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return evaluate(*given)

    monkeypatch.setattr(Search, "_evaluate", interrupted)
    flags = f"--images={samples.save(tmp_path / 'photos')}", f"--output={tmp_path}/x.npz"
    with pytest.raises(Interrupted, match="best so far"):
        run_main("--mode=project", f"--model_dir={run.path}", "--project_steps=200", *flags)
    kept = generator.sample(latents=tmp_path / "x.npz").images
    with pytest.raises(Interrupted) as stop:
        generator.project(samples, project_steps=200)
    assert (
        decibels(kept, samples.images) > decibels(stop.value.found.images, samples.images)
    ).all()


def test_tuning_makes_a_new_run_that_draws_a_transparent_picture(tmp_path):
    run = made_run(tmp_path / "run", "none", channels=4, ch=4)
    ramps = np.random.RandomState(0).randint(50, 256, (3, 3, 4), np.uint8)
    Image.fromarray(ramps).resize((16, 16), Image.BILINEAR).save(tmp_path / "me.png")
    photo, before = np.asarray(Image.open(tmp_path / "me.png"))[None], contents(tmp_path / "run")
    flags = "--mode=project", f"--model_dir={run.path}", f"--images={tmp_path}/me.png", "--tune"
    run_main(*flags, f"--output={tmp_path}/x.png", "--project_steps=50")
    again = biggan_tpu.load(tmp_path / "x-tuned").sample(latents=tmp_path / "x.npz")
    assert decibels(again.images, photo) > 25 and contents(tmp_path / "run") == before
    assert_same_images(again.images, np.load(tmp_path / "x.npz")["images"])
    assert "discriminator/block0/conv1/kernel" in checkpoints.load(f"{tmp_path}/x-tuned", 0)
    with pytest.raises(UserError, match="is taken"):
        run_main(*flags, f"--tuned_dir={run.path}")


def test_pictures_are_read_as_people_have_them(run, tmp_path):
    pixels = np.random.RandomState(0).randint(0, 256, (16, 16, 3), np.uint8)
    wide = np.pad(pixels, [(0, 0), (5, 5), (0, 0)]).repeat(2, 0).repeat(2, 1)
    exif, turned = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(wide)).save(turned, "PNG", exif=exif)
    (tmp_path / "photo").write_bytes(turned.getvalue())
    forms = [pixels, pixels[None], pixels / 255, pixels / 127.5 - 1, pixels.transpose(2, 0, 1)]
    forms += [wide, tmp_path / "photo", Image.open(turned), Image.fromarray(pixels).convert("RGBA")]
    np.testing.assert_array_equal(read_targets(run, forms)[1], [pixels] * len(forms))
    grey = pixels[..., 0]
    for form in grey, np.stack([grey] * 3), Image.fromarray(grey):
        np.testing.assert_array_equal(read_targets(run, form)[1].shape[1:], (16, 16, 3))
    assert (read_targets(run, grey)[1] == grey[..., None]).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "needs pictures"),
        ("--images=nowhere", "does not exist"),
        ("--images=empty", "0 pictures"),
        ("--images=broken.png", "broken.png cannot be read: undecodable"),
        ("--images=cat.png --output=cat.npz", "cat.png is an input"),
        ("--images=cat.png --output=cat.png", "is an input"),
        ("--images=cat.png --classes=dog --output=new/x.png", "no 'dog'"),
        ("--images=cat.png --batch_size=3", "does nothing"),
    ],
)
def test_what_cannot_be_projected_is_refused(run, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.png").write_bytes(b"\x89PNG")
    Image.new("RGB", (20, 30)).save("cat.png")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=message):
        run_main("--mode=project", f"--model_dir={run.path}", *flags.split())
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize("images", [None, [], np.zeros((1025, 4, 4, 3), np.uint8), ["a", 3], b"x"])
def test_the_library_refuses_what_is_no_picture_or_too_many(generator, images):
    with pytest.raises(UserError):
        generator.project(images)
