"""Building a native engine for any GPU, and running its network's machine code with no driver around it."""

import random
import struct

import numpy as np
import onnxruntime

from rgbt_deploy.export.native import build_engine
from rgbt_deploy.export.native.gpus import KNOWN_GPUS
from rgbt_deploy.frames.pair import make_pair, network_inputs
from rgbt_deploy.runtime.native_file import NativeFile
from rgbt_deploy.runtime.reference import Reference
from rgbt_deploy.tasks import output_shapes
from tests.emulator.driver import random_order
from tests.emulator.machine.code import disassemble
from tests.emulator.machine.memory import POISON, GlobalMemory
from tests.emulator.machine.run import run
from tests.emulator.machine.threads import Launch
from tests.scenes import frames
from tests.shared import assert_parity

_BASE = 0x7FFF_FFFF_0000  # so that the engine's addresses carry into their high words


def built(source, folder, arch=87):
    (path := folder / "built.rgbt").write_bytes(build_engine(KNOWN_GPUS[arch], False, source))
    return NativeFile.read(path)


def code_of(kernel):
    return disassemble(kernel.cubin)[kernel.name]


def run_network(file, inputs):
    """The predictions for NCHW inputs, with the launches in any order that their streams and waits allow."""
    spec, batch = file.metadata.spec, len(next(iter(inputs.values())))
    memory = np.concatenate([np.full(file.weights_offset, POISON, np.uint8), np.frombuffer(file.weights, np.uint8)])
    packed = np.ndarray((batch, *spec.size, file.input_channels), spec.dtype, memory, file.input_offset)
    packed[:] = 0.5  # channels that the model lacks must not matter
    for name, planes in inputs.items():
        first = 3 if name == "ir" else 0
        packed[..., first : first + planes.shape[1]] = planes.transpose(0, 2, 3, 1)

    before, tails = [], {}
    for index, each in enumerate(file.launches):
        before.append([*each.after, *tails.get(each.stream, [])])
        tails[each.stream] = [index]
    for index in random_order(before, random.Random(0)):
        each = file.launches[index]
        kernel, arguments = file.kernels[each.kernel], [struct.pack("<Q", _BASE + at) for at in each.offsets]
        launch = Launch((*each.grid, batch), (kernel.threads, 1, 1), kernel.shared, arguments)
        run(code_of(kernel), launch, GlobalMemory({_BASE: memory}))
    return np.ndarray((batch, *output_shapes(spec)["predictions"]), np.float32, memory, file.predictions_offset)


def generated_inputs(spec):
    pairs = [(frames(*spec.size, seed)[0], frames(*spec.size, seed + 9)[0]) for seed in range(spec.batch)]
    each = [network_inputs(spec, make_pair(spec, *pair)) for pair in pairs]
    return {name: np.concatenate([one[name] for one in each]) for name in each[0]}


def onnx_predictions(source, inputs):
    return onnxruntime.InferenceSession(source.graph.SerializeToString()).run(None, inputs)[0]


def assert_matches_onnx_runtime(file, source):
    """As closely as the check that an engine makes when it loads, and in float32 more closely."""
    spec, inputs = source.metadata.spec, generated_inputs(source.metadata.spec)
    for found, wanted in zip(run_network(file, inputs), onnx_predictions(source, inputs), strict=True):
        assert Reference.of(wanted, 0, source.metadata.reference.noise).mismatch(found, spec.precision) is None
        if spec.precision == "float32":
            assert_parity(found, wanted)
