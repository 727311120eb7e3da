"""Frames on the CPU, with NumPy and OpenCV alone: reading, checking, thermal mapping and geometry."""
