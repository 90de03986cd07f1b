"""From maps to the files that land models read."""
