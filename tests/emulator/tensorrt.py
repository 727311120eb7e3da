"""A stand-in for classic TensorRT that offers only the names which a given version really has.

It proves our side of the calls: that they exist in that version, and that addresses, shapes and streams are right.
ONNX Runtime does its computing, on the emulated driver's stream.
"""

import ctypes
import json
from types import SimpleNamespace

import numpy as np
import onnxruntime

from tests.shared import shared

VERSIONS = ["8.6.1", "10.3.0", "10.16.1.11", "11.4.0.106"]


def fake_tensorrt(version, emulator):
    names = json.loads(shared("facts/tensorrt_api_names.json").read_text())[version]
    log = SimpleNamespace(flags=set(), network_flags=None, timings=[], pinned=[], previews={})

    def limited(kind, **members):
        """An object of a real class's name: reading or setting what that class lacks is an error."""
        allowed = set(names["classes"][kind])

        class Limited:
            def __getattr__(self, name):
                assert name in allowed, f"{kind}.{name} does not exist in {version}"
                return members[name]

            def __setattr__(self, name, value):
                assert name in allowed, f"{kind}.{name} does not exist in {version}"
                members[name] = value

        return Limited()

    def enum(name):
        return SimpleNamespace(**{member: index for index, member in enumerate(names["enums"][name])})

    api = SimpleNamespace(__version__=version, float32="float32", log=log)
    for name in ("BuilderFlag", "NetworkDefinitionCreationFlag", "LayerType", "DeviceType", "PreviewFeature"):
        setattr(api, name, enum(name))
    api.ILogger = type("ILogger", (), {"Severity": SimpleNamespace(ERROR=1)})
    if "IProgressMonitor" in names["classes"]:
        api.IProgressMonitor = object
    parsed = {}

    def layer(kind):
        output = limited("ITensor", dtype="float32")
        return limited(
            "ILayer", type=kind, get_output=lambda _: output, set_output_type=lambda *_: log.pinned.append(kind)
        )

    def create_network(flags):
        log.network_flags = flags
        layers = [layer(getattr(api.LayerType, kind)) for kind in ("ACTIVATION", "CONVOLUTION", "SHUFFLE", "SOFTMAX")]
        return limited("INetworkDefinition", name="", num_layers=len(layers), get_layer=layers.__getitem__)

    def create_config():
        return limited(
            "IBuilderConfig",
            set_flag=log.flags.add,
            set_preview_feature=log.previews.__setitem__,
            clear_flag=log.flags.discard,
            add_optimization_profile=lambda profile: 0,
            create_timing_cache=lambda stored: (
                log.timings.append(stored) or limited("ITimingCache", serialize=lambda: b"timed")
            ),
            set_timing_cache=lambda cache, ignore_mismatch: not ignore_mismatch,
        )

    def create_context(session):
        shapes, addresses = {}, {}

        def tensor(name, shape, dtype):
            assert addresses[name] % 256 == 0
            size = int(np.prod(shape)) * np.dtype(dtype).itemsize
            return np.frombuffer((ctypes.c_uint8 * size).from_address(addresses[name]), dtype).reshape(shape)

        def run():
            types = {port.name: "float16" if "16" in port.type else "float32" for port in session.get_inputs()}
            outputs = session.run(None, {name: tensor(name, shapes[name], types[name]) for name in types})
            for port, output in zip(session.get_outputs(), outputs):
                tensor(port.name, output.shape, "float32")[:] = output

        return limited(
            "IExecutionContext",
            set_input_shape=lambda name, shape: shapes.update({name: shape}) or True,
            set_tensor_address=lambda name, address: addresses.update({name: address}) or True,
            execute_async_v3=lambda stream: emulator.queue(stream, run) or True,
        )

    def deserialize(plan):
        if not plan.endswith(b"END"):
            return None
        session = onnxruntime.InferenceSession(plan[plan.index(b"\0") + 1 : -3])
        return limited("ICudaEngine", create_execution_context=lambda: create_context(session))

    api.OnnxParser = lambda network, logger: limited("OnnxParser", parse=lambda data: parsed.update(onnx=data) or True)
    api.Runtime = lambda logger: limited("Runtime", deserialize_cuda_engine=deserialize)
    api.Builder = lambda logger: limited(
        "Builder",
        num_DLA_cores=2,
        create_network=create_network,
        create_builder_config=create_config,
        create_optimization_profile=lambda: limited("IOptimizationProfile", set_shape=lambda *shapes: None),
        build_serialized_network=lambda network, config: network.name.encode() + b"\0" + parsed["onnx"] + b"END",
    )
    return api
