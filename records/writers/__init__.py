"""The formats that `create` writes. Each is one file, and one line here."""

from records.writers import encoded, glow, progan

WRITERS = {
    "progan": progan.WRITER,
    "glow": glow.WRITER,
    "encoded": encoded.WRITER,
}
