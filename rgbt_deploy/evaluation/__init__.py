"""Accuracy of any backend on a dataset. Needs no torch."""
