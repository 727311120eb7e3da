"""Augmentation, assignment, losses and the loop."""
