"""ProGAN, StyleGAN2 and their forks: raw pixels, channel first, with labels in a file."""

from records.formats.base import Format, has_raw_pixels

FORMAT = Format(
    name="progan",
    expects="shape = [C, H, W] and data (raw uint8 pixels), with C 1 or 3",
    matches=lambda features: has_raw_pixels(features, channel_axis=0),
    image_key="data",
    pixels="chw",
)
