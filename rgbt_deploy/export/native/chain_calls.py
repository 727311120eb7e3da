"""The kernel of a chain."""

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.calls import Call, Region, Span, Writer, each_run, literal, tile_layout, write_to
from rgbt_deploy.export.native.chains import Area, Chain
from rgbt_deploy.export.native.ir import POINT, Map
from rgbt_deploy.export.native.packing import pack_conv, pack_depthwise, run_length
from rgbt_deploy.export.native.tiling import SharedMemory, Stream, Tiling, pieces_and_steps, steps_over, tile_counts
from rgbt_deploy.spec.model import ModelSpec


def _describe(op: ir.Windowed) -> str:
    """For the kernel's name, which profilers show: like conv3s2_64."""
    kernel, stride, _ = op.window.y
    kind = "iconv" if isinstance(op, ir.Conv) and op.inputs[0].scale else type(op).__name__.lower()
    return f"{kind}{kernel}s{stride}_{op.channels}" if stride > 1 else f"{kind}{kernel}_{op.channels}"


class _ChainWriter:
    def __init__(self, chain: Chain, tiling: Tiling, spec: ModelSpec) -> None:
        self.chain = chain
        self.tiling = tiling
        self.spec = spec
        self.writer = Writer(spec.dtype)
        self.tiles = tile_counts(chain, tiling.tile)
        self.held = chain.held(tiling.stream is not None)
        self.shared = SharedMemory(chain, tiling.tile, tiling.stream, spec.dtype)

    def region(self, size: tuple[int, int], area: Area) -> Region:
        y, x = (
            Span(side, tiles, extent.zoom * tile, -extent.before, extent.count(tile))
            for side, tiles, extent, tile in zip(size, self.tiles, area, self.tiling.tile)
        )
        return y, x

    def tile(self, x: Map) -> str:
        held = self.held[x]
        zero_padded = any(isinstance(op, ir.Weighted) and op.window != POINT and x in op.inputs for op in held.readers)
        layout = tile_layout(self.region(x.size, held.area), x.channels, x.scale, self.shared.layouts[x], zero_padded)
        return self.writer.tile(x, x, layout, self.shared.starts[x])

    def place(self, x: Map, op: ir.Windowed) -> str:
        """Where an operation finds a map."""
        return self.tile(x) if x in self.held and op in self.held[x].readers else self.writer.input(x)

    def start_copies(self, step: int) -> list[str]:
        """Of the tiles that a step is the first to read."""
        ops = self.chain.ops[step : step + 1]
        copied = [x for x, held in self.held.items() if x not in self.chain.made and held.readers[0] in ops]
        lines = [f"copy<THREADS>({self.tile(x)}, {self.writer.input(x)});" for x in copied]
        return [*lines, "commit_copies();"] if lines else []

    def shares(self, op: ir.Windowed) -> int:
        return self.tiling.shares if op is self.chain.ops[-1] else 1

    def epilogue(self, op: ir.Windowed) -> str:
        """The two functions that finish and write an operation's results."""
        writer = self.writer
        finish = []
        write = []
        if op.activation:
            finish.append(f"values.each({op.activation}<{writer.real}>);")
        if op.residual:
            finish.append(f"values += {self.place(op.residual, op)}.template read<sizeof values / 4>(pixel, channel);")
        if isinstance(op, ir.Conv) and op.residual_first:
            finish.reverse()
        write += [write_to(self.tile(y), y) for y in op.outputs if y in self.held]
        if self.shares(op) < self.tiling.shares:
            write.append("pixel.real &= blockIdx.y == 0;")  # every share computes this, and one stores it
        write += [write_to(writer.output(y), y) for y in op.outputs if y in self.chain.stored]
        if isinstance(op, ir.Conv) and op.decode:
            level = writer.level(op.decode)
            write.append(f"{level}.write_{op.decode.part}(pixel, channel, values);")
        return f"{each_run(finish)}, {each_run(write)}"

    def streamed_products(self, op: ir.Conv, stream: Stream) -> str:
        area = self.chain.areas[0].through(op.window)
        first = op.inputs[0]
        layout = tile_layout(self.region(first.size, area), stream.channels, first.scale, self.shared.layouts[None])
        slot = self.writer.tile(None, first, layout, self.shared.starts[None])
        copies = []
        done = 0
        for x in op.inputs:
            own = f"unsigned(piece - {done}) < {stream.pieces(x)}"
            copies.append(f"copy<THREADS>(tile, {self.writer.input(x)}, {own}, (piece - {done}) * {stream.channels});")
            done += stream.pieces(x)
        fill = f"[&](int piece, auto tile) {{ {' '.join(copies)} }}"
        return f"conv.add_streamed<THREADS, {stream.slots}>({slot}, {fill});"

    def conv(self, step: int, op: ir.Conv) -> list[str]:
        jobs = self.tiling.jobs[step]
        float_type = self.spec.dtype
        shares = self.shares(op)
        stream = self.tiling.stream if step == 0 else None
        pieces, steps = pieces_and_steps(op, stream, float_type)
        region = self.region(op.size, self.chain.areas[step])
        run = run_length(op, jobs, float_type)
        layout = region, op.window, *jobs, shares, pieces, steps, run
        constants = self.writer.constant(pack_conv(op, jobs, shares, stream, float_type))
        lines = [f"Conv<{self.writer.type_of(op.inputs[0])}, ConvLayout{literal(layout)}> conv({constants});"]
        results = f"conv.each_result({self.epilogue(op)});"
        if stream:
            return [
                *lines,
                *self.start_copies(1),
                self.streamed_products(op, stream),
                f"if (conv.has_work()) {results}",
            ]
        lines += ["await_copies();", *self.start_copies(step + 1), "conv.each_job([&] {"]
        done = 0
        for x in op.inputs:
            lines.append(f"    conv.add<{done}>({self.tile(x)});")
            done += steps_over(op, x.channels, float_type)
        return [*lines, f"    {results}", "});"]

    def per_channel(self, step: int, op: ir.Windowed) -> list[str]:
        (x,) = op.inputs
        area = self.chain.areas[step]
        regions = self.region(op.size, area), self.region(x.size, area.through(op.window))
        layout = *regions, op.window, op.channels, self.shares(op), self.tiling.jobs[step].rows
        call = f"PerChannel<{self.writer.real}, THREADS, PerChannelLayout{literal(layout)}>::"
        if isinstance(op, ir.Depthwise):
            constants = self.writer.constant(pack_depthwise(op, self.spec.dtype))
            call += f"depthwise({self.place(x, op)}, {constants}, {self.epilogue(op)});"
        else:
            assert isinstance(op, ir.MaxPool)
            call += f"max_pool<{literal(op.zero_padded)}>({self.place(x, op)}, {self.epilogue(op)});"
        lines = ["await_copies();"] if step else []
        return [*lines, *self.start_copies(step + 1), call]


def chain_call(chain: Chain, tiling: Tiling, spec: ModelSpec) -> Call:
    kernel = _ChainWriter(chain, tiling, spec)
    body = kernel.writer.body
    body += kernel.start_copies(0)
    for step, op in enumerate(chain.ops):
        lines = kernel.conv(step, op) if isinstance(op, ir.Conv) else kernel.per_channel(step, op)
        body += ["{", *(f"    {line}" for line in lines), "}"]
    grid = kernel.tiles[0] * kernel.tiles[1], tiling.shares
    return kernel.writer.call(
        "__".join(map(_describe, chain.ops)), grid, tiling.warps, tiling.blocks, kernel.shared.size
    )
