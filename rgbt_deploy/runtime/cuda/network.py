"""What the GPU pipeline needs from the network in its middle."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rgbt_deploy.runtime.cuda.device import Device
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import output_shapes


class DeviceNetwork(NamedTuple):
    rgb: int  # device addresses of the inputs
    ir: int
    packed: int  # 0 for NCHW inputs; else both are in `rgb`, as NHWC with this many channels
    outputs: dict[str, int]  # their addresses, by name
    bind: Callable[[int], Callable[[], None]]  # for a batch size, what queues one run on the device's stream
    capturable: bool = True
    bind_allocates: bool = False  # so a batch size is bound only if it is used


class DeviceTensor(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype


def planar_network(
    device: Device,
    spec: ModelSpec,
    bind: Callable[[dict[str, DeviceTensor]], Callable[[], None]],
    capturable: bool = True,
) -> DeviceNetwork:
    """Buffers for a library's network, which `bind` is given by their ONNX names."""
    assert spec.size is not None
    shapes: dict[str, tuple[int, ...]] = {port.name: (port.channels, *spec.size) for port in spec.inputs}
    shapes |= output_shapes(spec)
    dtypes = {port.name: np.dtype(port.dtype) for port in (*spec.inputs, *spec.outputs)}
    addresses = {name: device.allocate(spec.batch * math.prod(shapes[name]) * dtypes[name].itemsize) for name in shapes}

    def bind_batch(batch: int) -> Callable[[], None]:
        return bind({name: DeviceTensor(addresses[name], (batch, *shapes[name]), dtypes[name]) for name in shapes})

    return DeviceNetwork(
        rgb=addresses.get("rgb", 0),
        ir=addresses.get("ir", 0),
        packed=0,
        outputs={port.name: addresses[port.name] for port in spec.outputs},
        bind=bind_batch,
        capturable=capturable,
        bind_allocates=True,
    )
