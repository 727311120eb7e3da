"""Checkpoints: our own, and the import of those that the paper's code and Ultralytics write."""
