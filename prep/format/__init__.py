"""What is on disk: columns, encodings, shard files and the manifest. `docs/format.md` is the specification."""
