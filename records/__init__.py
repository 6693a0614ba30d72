"""Data sets on disks and in buckets: formats, detection, indexes and writers."""
