"""Image files as people have them, to uint8 pixels and back."""

import contextlib
import functools
import io
import os
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFont, ImageOps

MAX_PIXELS = 120_000_000
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
# Pillow knows more, some of which (EPS) run other programs.
_KINDS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_GREY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_ORIENTATION = 0x0112

Shape = tuple[int, int, int]  # Height, width, channels.


class BadPicture(ValueError):
    """Bytes that do not decode to an image within the limits."""


class Header(NamedTuple):
    shape: Shape
    kind: str  # JPEG, PNG, ...
    plain: bool  # A JPEG or PNG that every decoder turns into the same 8-bit pixels.


def has_picture_name(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def has_picture_start(head: bytes) -> bool:
    is_common = head.startswith((b"\xff\xd8\xff", b"\x89PNG\r\n", b"GIF8"))
    return is_common or head[8:12] == b"WEBP" or _is_heic(head)


def _is_heic(head: bytes) -> bool:
    return head[4:8] == b"ftyp" and head[8:12] in _HEIC_BRANDS


@functools.cache
def _reads_heic() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    too_large = f"the image is over the limit of {MAX_PIXELS:,} pixels"
    if not data.startswith((b"\xff\xd8", b"\x89PNG")):
        Image.init()
    else:
        Image.preinit()
    lacks_decoder = _is_heic(data) and not _reads_heic()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(data), formats=[k for k in _KINDS if k in Image.OPEN])
            if image.height * image.width > MAX_PIXELS:
                raise BadPicture(f"{too_large} ({image.height}x{image.width})")
            yield image
    except BadPicture:
        raise
    except Image.DecompressionBombError:
        raise BadPicture(too_large) from None
    except Image.UnidentifiedImageError:
        if lacks_decoder:
            raise BadPicture("a HEIC image, which needs `pip install pillow-heif`") from None
        raise BadPicture(f"undecodable image: not a valid {', '.join(_KINDS)} file") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise BadPicture(f"undecodable image: {error}") from None


def _channels(image: Image.Image) -> int:
    return 1 if image.mode in _GREY_MODES else 3


def header(data: bytes, as_viewed: bool = False) -> Header:
    """What `decode` would return, from the start of the file alone."""
    with _opened(data) as image:
        # On a PNG, Pillow's own getexif decodes every pixel to look past them.
        orientation = Image.Image.getexif(image).get(_ORIENTATION, 1) if as_viewed else 1
        width, height = image.size[::-1] if orientation in (5, 6, 7, 8) else image.size
        kind = "JPEG" if image.format == "MPO" else str(image.format)
        plain = kind in ("JPEG", "PNG") and image.mode in ("L", "RGB") and orientation == 1
        plain = plain and not image.has_transparency_data
        return Header((height, width, _channels(image)), kind, plain)


def decode(data: bytes, as_viewed: bool = False) -> np.ndarray:
    """uint8 [H, W, 1 or 3].

    `as_viewed` applies the EXIF rotation and puts transparent parts on white, as a viewer
    does. Without it both are ignored, as TensorFlow's decoders do.
    """
    with _opened(data) as opened:
        image = ImageOps.exif_transpose(opened) if as_viewed else opened
        mode = "L" if _channels(image) == 1 else "RGB"
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
            pixels = np.clip(np.rint(np.asarray(image) / 257), 0, 255)
        elif image.mode == "F":
            values = np.nan_to_num(np.asarray(image))
            pixels = np.clip(np.rint(values * (255 if values.max() <= 1 else 1)), 0, 255)
        elif as_viewed and image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            pixels = np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert(mode))
        else:
            pixels = np.asarray(image.convert(mode))
    return np.atleast_3d(pixels.astype(np.uint8, copy=False))


def to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def encode_png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    to_image(pixels).save(file, "PNG", compress_level=3)
    return file.getvalue()


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    if pixels.shape[2] == channels:
        return pixels
    return np.atleast_3d(np.asarray(to_image(pixels).convert("L" if channels == 1 else "RGB")))


def caption_font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, since Pillow's own has no accents."""
    import matplotlib

    path = os.path.join(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(path, size)


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
