"""Tables that name samples: reading them, and joining their rows to the samples."""
