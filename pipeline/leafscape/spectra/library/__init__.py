"""From tables and instrument files to a library: survey, catalogue, then write."""
