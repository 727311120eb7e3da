"""The driver functions that the runtime calls, with the rules that NVIDIA documents for them.

Queued work runs only when something waits for it, and a graph's nodes run in a random order that its edges allow, so a
missing wait gives a wrong result. New memory is full of NaN. A broken rule is kept in `faults`.
"""

import ctypes
import inspect
import itertools
import random
import subprocess
import threading
import time
import traceback
from collections import Counter
from ctypes import c_char_p, c_float, c_int, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rgbt_deploy.export.native import tune
from tests.emulator.machine.code import disassemble, image_size
from tests.emulator.machine.memory import POISON, GlobalMemory
from tests.emulator.machine.run import run
from tests.emulator.machine.threads import Launch

INVALID_VALUE, PRIMARY, ALIGNMENT = 1, 0xC0, 256
CAPTURE_INVALIDATED = 901
ATTRIBUTES = {75: 8, 76: 9, 16: 2, 97: 99 << 10, 18: 0}  # sm_89 with two multiprocessors
WITHOUT_CONTEXT = ("Init", "Device", "Driver", "CtxPush", "CtxGet", "Pointer")
UNSAFE_IN_CAPTURE = ("MemAlloc", "MemFree", "MemHostAlloc", "MemFreeHost", "StreamSynchronize", "EventSynchronize")


@dataclass(eq=False)
class Work:
    action: object
    before: list


@dataclass(eq=False)
class Stream:
    tail: list = field(default_factory=list)
    capture: list | None = None  # the work of the capture that it is part of


def pretend_to_be(arch, multiprocessors, shared_bytes):
    ATTRIBUTES.update({75: arch // 10, 76: arch % 10, 16: multiprocessors, 97: shared_bytes})


def random_order(before, random):
    """Indices in a random order in which each follows those in `before[index]`."""
    order, waiting = [], dict(enumerate(map(set, before)))
    while waiting:
        ready = [index for index, needs in waiting.items() if needs.isdisjoint(waiting)]
        order.append(random.choice(ready))
        del waiting[order[-1]]
    return order


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


class Driver:
    """Arguments are 64-bit unless a default value gives their type."""

    def __init__(self, folder):
        source, library = Path(__file__).with_name("libcuda.c"), folder / "libcuda.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library], check=True)
        self.host = ctypes.CDLL(str(library))
        self.faults, self.calls, self.random = [], Counter(), random.Random(0)
        self.memory, self.handles, self.numbers = {}, {}, itertools.count(0x1000)
        self.legacy, self.retained = Stream(), 0
        self.version = 13000
        self.spoilt_captures = 0  # how many of the next ones another thread's synchronising invalidates
        self.lock, self.thread, self.callbacks = threading.RLock(), threading.local(), {}
        self.resolver = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self.resolve)
        c_void_p.in_dll(self.host, "resolve").value = ctypes.cast(self.resolver, c_void_p).value
        tune.CHAIN = tune.TRIALS = 1

    def resolve(self, symbol):
        name = symbol.decode().removeprefix("cu")
        if not (name[0].isupper() and hasattr(self, name)):
            return None
        method = getattr(self, name)

        def call(*arguments):
            with self.lock:
                self.calls[name] += 1
                try:
                    assert name.startswith(WITHOUT_CONTEXT) or self.stack(), "no current context"
                    assert not (name in UNSAFE_IN_CAPTURE and getattr(self.thread, "capturing", 0)), "during capture"
                    return method(*arguments) or 0
                except Exception:
                    self.faults.append(f"cu{name}: {traceback.format_exc()}")
                    return INVALID_VALUE

        parameters = inspect.signature(method).parameters.values()
        types = [c_uint64 if each.default is each.empty else each.default for each in parameters]
        return ctypes.cast(self.callbacks.setdefault(name, ctypes.CFUNCTYPE(c_int, *types)(call)), c_void_p).value

    def live(self):
        """How much is held: it must return to where it was when an engine closes."""
        return len(self.memory), len(self.handles), self.retained

    def stack(self):
        return vars(self.thread).setdefault("stack", [])

    def create(self, out, value):
        put(out, number := next(self.numbers))
        self.handles[number] = value

    def destroy(self, handle):
        del self.handles[handle]

    StreamDestroy = EventDestroy = ModuleUnload = GraphDestroy = GraphExecDestroy = destroy

    def stream(self, handle):
        return self.legacy if handle in (0, 1) else self.handles[handle]

    def queue(self, handle, action):
        stream = self.stream(handle)
        stream.tail = [Work(action, stream.tail)]
        if stream.capture is not None:
            stream.capture += stream.tail

    def finish(self, pending):
        for work in pending:
            self.finish(work.before)
            action, work.action, work.before = work.action, None, []
            if action:
                action()

    def allocation(self, address, size=1):
        return next((found for at, found in self.memory.items() if at <= address <= at + found["size"] - size), None)

    def Init(self, flags=c_uint):
        pass

    def DriverGetVersion(self, out):
        put(out, self.version, c_int)

    def DeviceGetCount(self, out):
        put(out, 1, c_int)

    def DeviceGet(self, out, ordinal=c_int):
        put(out, ordinal, c_int)

    def DeviceGetName(self, out, size=c_int, device=c_int):
        ctypes.memmove(out, b"Emulated GPU\0", 13)

    def DeviceGetPCIBusId(self, out, size=c_int, device=c_int):
        ctypes.memmove(out, b"0000:01:00.0\0", 13)

    def DeviceGetAttribute(self, out, attribute=c_int, device=c_int):
        put(out, ATTRIBUTES[attribute], c_int)

    def DevicePrimaryCtxRetain(self, out, device=c_int):
        self.retained += 1
        put(out, PRIMARY)

    def DevicePrimaryCtxRelease(self, device=c_int):
        self.retained -= 1
        assert self.retained >= 0

    def CtxPushCurrent(self, context):
        self.stack().append(context)

    def CtxPopCurrent(self, out):
        put(out, self.stack().pop())

    def CtxGetCurrent(self, out):
        put(out, (self.stack() or [0])[-1])

    def CtxSynchronize(self):
        for stream in (self.legacy, *self.handles.values()):
            if isinstance(stream, Stream) and stream.capture is None:
                self.finish(stream.tail)

    def MemGetInfo(self, free, total):
        put(total, 8 << 30)
        put(free, (8 << 30) - sum(each["size"] for each in self.memory.values() if not each["pinned"]))

    def allocate(self, out, size, pinned):
        assert size > 0
        block = np.full(size + ALIGNMENT, POISON, np.uint8)
        block = block[-block.ctypes.data % ALIGNMENT :][:size]
        put(out, address := block.ctypes.data)
        self.memory[address] = {"bytes": block, "size": size, "pinned": pinned, "context": self.stack()[-1]}

    def MemAlloc(self, out, size):
        self.allocate(out, size, False)

    def MemHostAlloc(self, out, size, flags=c_uint):
        self.allocate(out, size, True)

    def MemFree(self, address):
        self.CtxSynchronize()
        del self.memory[address]

    MemFreeHost = MemFree

    def PointerGetAttribute(self, out, attribute=c_int, address=c_uint64):
        if not (found := self.allocation(address)):
            return INVALID_VALUE
        put(out, *{1: (found["context"], c_uint64), 9: (0, c_int)}[attribute])

    def MemsetD8Async(self, target, value=ctypes.c_ubyte, size=c_uint64, stream=c_uint64):
        assert self.allocation(target, size)
        self.queue(stream, lambda: ctypes.memset(target, value, size))

    def MemcpyAsync(self, target, source, size, stream):
        assert self.allocation(target, size) and self.allocation(source, size)
        self.queue(stream, lambda: ctypes.memmove(target, source, size))

    def MemcpyHtoDAsync(self, target, source, size, stream):
        assert self.allocation(target, size)
        staged = source if self.allocation(source, size) else ctypes.string_at(source, size)  # pageable: read at once
        self.queue(stream, lambda: ctypes.memmove(target, staged, size))

    def MemcpyDtoHAsync(self, target, source, size, stream):
        assert self.allocation(source, size)
        self.queue(stream, lambda: ctypes.memmove(target, source, size))

    def StreamCreate(self, out, flags=c_uint):
        self.create(out, Stream())

    def StreamSynchronize(self, stream):
        self.finish(self.stream(stream).tail)

    def EventCreate(self, out, flags=c_uint):
        self.create(out, {"tail": [], "capture": None, "timing": not flags & 2})

    def EventRecord(self, handle, stream):
        event = self.handles[handle]
        if event["timing"]:
            self.queue(stream, lambda: event.update(time=time.perf_counter()))
        event.update(tail=self.stream(stream).tail, capture=self.stream(stream).capture)

    def EventSynchronize(self, event):
        self.finish(self.handles[event]["tail"])

    def EventElapsedTime(self, out, start, end):
        put(out, 1e3 * (self.handles[end]["time"] - self.handles[start]["time"]), c_float)

    def StreamWaitEvent(self, handle, event, flags=c_uint):
        stream, event = self.stream(handle), self.handles[event]
        if stream.capture is None and event["capture"] is not None:  # it joins the capture
            self.finish(stream.tail)
            stream.tail, stream.capture = [], event["capture"]
        assert stream.capture is event["capture"], "a capture cannot wait for work outside it"
        stream.tail = [*stream.tail, *event["tail"]]

    def StreamBeginCapture(self, handle, mode=c_int):
        assert mode == 1, "only thread-local capture leaves other threads alone"
        stream = self.stream(handle)
        self.thread.capturing, self.thread.outside = True, stream.tail
        stream.tail, stream.capture = [], []

    def StreamEndCapture(self, handle, out):
        origin = self.stream(handle)
        nodes, joined = origin.capture, set(origin.tail)
        for work in reversed(nodes):
            joined.update(work.before if work in joined else [])
        for stream in self.handles.values():
            if isinstance(stream, Stream) and stream.capture is nodes:
                stream.tail, stream.capture = [], None
        self.thread.capturing, origin.tail = False, self.thread.outside
        if self.spoilt_captures:
            self.spoilt_captures -= 1
            return CAPTURE_INVALIDATED
        assert joined == set(nodes), "a forked stream was not joined"
        self.create(out, nodes)

    def GraphInstantiateWithFlags(self, out, graph, flags):
        self.create(out, self.handles[graph])

    def GraphLaunch(self, graph, stream):
        nodes = self.handles[graph]
        order = random_order([map(nodes.index, work.before) for work in nodes], self.random)
        self.queue(stream, lambda: [nodes[index].action() for index in order])

    def ModuleLoadData(self, out, image):
        cubin = ctypes.string_at(image, image_size(ctypes.string_at(image, 64)))
        self.create(out, {"kernels": disassemble(cubin), "functions": []})

    def ModuleGetFunction(self, out, module, name=c_char_p):
        code = self.handles[module]["kernels"][name.decode()]
        function = {"name": name.decode(), "code": code, "shared": (48 << 10) - code.shared}
        self.handles[module]["functions"].append(held := ctypes.py_object(function))
        put(out, ctypes.addressof(held))

    def FuncSetAttribute(self, function, attribute=c_int, value=c_int):
        assert attribute == 8 and value <= ATTRIBUTES[97]
        ctypes.py_object.from_address(function).value["shared"] = value

    def LaunchKernel(
        self, handle, gx=c_uint, gy=c_uint, gz=c_uint, bx=c_uint, by=c_uint, bz=c_uint, shared=c_uint, stream=c_uint64,
        values=c_uint64, extra=c_uint64,
    ):  # fmt: skip
        function = ctypes.py_object.from_address(handle).value
        code, threads = function["code"], bx * by * bz
        assert min(gx, gy, gz, threads) > 0 and threads <= 1024 and max(gy, gz) < 65536 and shared <= function["shared"]
        assert threads * code.registers <= 1 << 16, "too many registers for one block"
        places = (c_uint64 * len(code.parameters)).from_address(values)
        arguments = [ctypes.string_at(at, size) for at, (_, size) in zip(places, code.parameters)]  # copied at once
        launch = Launch((gx, gy, gz), (bx, by, bz), shared, arguments)
        self.queue(stream, lambda: self.run_kernel(function["name"], code, launch))

    def run_kernel(self, name, code, launch):
        run(code, launch, self.global_memory())

    def global_memory(self):
        return GlobalMemory({address: each["bytes"] for address, each in self.memory.items()})
