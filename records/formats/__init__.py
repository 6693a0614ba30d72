"""The record formats. Each is one file, and one line here; the first that matches wins."""

from records.formats import encoded, glow, imagenet, progan, tfds

FORMATS = (
    glow.FORMAT,
    progan.FORMAT,
    encoded.FORMAT,
    imagenet.FORMAT,
    tfds.FORMAT,
)
