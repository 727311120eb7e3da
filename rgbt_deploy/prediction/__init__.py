"""Running an engine over a source, and writing what it finds."""
