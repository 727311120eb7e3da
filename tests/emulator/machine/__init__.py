"""Runs NVIDIA machine code (a cubin) on the CPU, for sm_75 to sm_90.

All threads step through the code together, and a register is one NumPy array over blocks and threads.

    code.py       a cubin as instructions
    threads.py    registers, and reading an operand
    integers.py, floats.py, warp.py, transfers.py   what each instruction computes
    memory.py     global and shared memory, which report stray accesses, races and missing waits
    run.py        branches and barriers

NVIDIA documents the instructions' names but not their meaning. It is inferred from the PTX that compiles to each, and
held to that by comparing whole kernels with NumPy and ONNX Runtime. An instruction that is not known is an error.
"""
