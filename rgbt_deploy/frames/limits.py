"""How large an input may be."""

MAX_PIXELS = 1 << 26  # twice an 8K frame
MAX_TEXT_BYTES = 1 << 20  # of a rig, points or calibration file
