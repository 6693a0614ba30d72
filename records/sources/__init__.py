"""Whatever images can be read from, one at a time: folders, zips, IDX files and records."""
