"""The networks: blocks, one file per family, fusion modes and heads."""
