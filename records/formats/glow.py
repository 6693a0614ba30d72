"""Glow: raw pixels, channel last, in shards, with `label` and `attr` in each record."""

from records.formats.base import Format, has_raw_pixels

FORMAT = Format(
    name="glow",
    expects="shape = [H, W, C] and data (raw uint8 pixels), with C 1 or 3; label and attr",
    matches=lambda features: has_raw_pixels(features, channel_axis=2),
    image_key="data",
    pixels="hwc",
    placeholder_label=True,
    crops_to_name=True,
)
