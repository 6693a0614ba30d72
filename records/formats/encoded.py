"""Image files stored as they were. Neither `shape` nor the file's name can be trusted."""

from records.formats.base import Format

FORMAT = Format(
    name="encoded",
    expects="img (the bytes of a JPEG or PNG file)",
    matches=lambda features: bool(features.data("img")),
    image_key="img",
    pixels="encoded",
)
