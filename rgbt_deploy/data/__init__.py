"""Paired datasets as people have them. Needs no torch."""
