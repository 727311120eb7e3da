"""Running the native network's kernels in Triton's interpreter, on host memory."""

import ctypes
from importlib import import_module

import numpy as np

from rgbt_deploy.export.native.tiles import KNOWN_GPUS, candidates


def run_variant(variant, grid, addresses):
    import torch

    kernel = getattr(import_module(f"rgbt_deploy.kernels.network.{variant.kernel}"), variant.kernel)
    pointers = []
    for address, (dtype, alignment) in zip(addresses, variant.pointers, strict=True):
        assert address % alignment == 0, "the cubin would fault on a pointer less aligned than it was compiled for"
        # One element: the kernel addresses memory from it, and the interpreter has nothing more to copy.
        element = (ctypes.c_uint8 * np.dtype(dtype).itemsize).from_address(address)
        pointers.append(torch.frombuffer(element, dtype=getattr(torch, dtype)))
    with np.errstate(all="ignore"):  # lanes that are masked off compute on anything
        kernel[tuple(grid)](*pointers, **dict(variant.constants))


def random_order(before, random):
    """Indices in a random order in which each follows those in `before[index]`."""
    order, waiting = [], dict(enumerate(map(set, before)))
    while waiting:
        ready = [index for index, needs in waiting.items() if needs.isdisjoint(waiting)]
        order.append(random.choice(ready))
        del waiting[order[-1]]
    return order


def run_program(program, spec, inputs, random, choose=lambda variants: variants[0], arch=87):
    """The predictions for NCHW inputs, with the calls in any order that their lanes and waits allow."""
    size = program.weights_offset + len(program.weights)
    memory = np.full(size + 256, 0xFF, np.uint8)  # NaN, so that reading what nothing wrote shows
    memory = memory[-memory.ctypes.data % 256 :][:size]
    memory[program.weights_offset :] = np.frombuffer(program.weights, np.uint8)
    batch = len(next(iter(inputs.values())))
    packed = np.ndarray((batch, *spec.size, program.input_channels), spec.dtype, memory, program.input_offset)
    packed[:] = 0.5  # channels that the model lacks must not matter
    for name, planes in inputs.items():
        packed[..., 3 * (name == "ir") :][..., : planes.shape[1]] = planes.transpose(0, 2, 3, 1)

    before, tails = [], {}
    for index, call in enumerate(program.calls):
        before.append([*call.turn.after, *tails.get(call.turn.lane, [])])
        tails[call.turn.lane] = [index]
    for index in random_order(before, random):
        call = program.calls[index]
        variant = choose(candidates(call, KNOWN_GPUS[arch], batch))
        run_variant(variant, (*variant.grid, batch), [memory.ctypes.data + each.offset for each in call.arguments])
    return np.ndarray((batch, spec.outputs[0].channels, spec.anchors), np.float32, memory, program.predictions_offset)
