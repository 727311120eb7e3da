"""What a native engine's compiled kernels do, and a model of the time that they take. It needs no GPU.

    python -m benchmarks.meter model.rgbt orin-nano [--json launches.json]

Each launch's machine code is run for every thread of its grid, at a batch of one, so instructions, addresses and bytes
are COUNTED (trace.py). Times are MODELLED from those counts (model.py) and from assumed rates (boards.py). They are for
comparing two builds, and are not latencies.
"""
