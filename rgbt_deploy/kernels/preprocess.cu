// Both frames to the network's input in one pass: colour conversion, registration, resize, padding, channel order,
// thermal mapping, scale, type and layout. The twin is frames/prepare.py; the two agree within a grey level.

constexpr float PAD_VALUE = 114.f;
constexpr float LUMA_GAIN = 1.164f;
constexpr int WARP_STEP = 8;
constexpr int THREAD_ROWS = 4;  // a thread's pixels. They share the reading of the parameters

// The 8-bit levels of a pixel of one channel, or of three.
template <int N> struct Levels {
    float at[N];

    static __device__ __forceinline__ Levels all(float level) {
        Levels levels;
        for (float& each : levels.at) each = level;
        return levels;
    }
    __device__ __forceinline__ void add(const Levels& other, float weight) {
        for (int channel = 0; channel < N; ++channel) at[channel] = fmaf(other.at[channel], weight, at[channel]);
    }
};

struct Colour { float r, g, b; };

// A float from 2^23 to 2^24 is a whole number, held in its low bits. These use that, as converting takes a slower unit.
constexpr float WHOLE = 8388608.f;
__device__ __forceinline__ float to_float(unsigned number) { return __uint_as_float(0x4B000000 | number) - WHOLE; }
__device__ __forceinline__ float nearest_whole(float positive) { return positive + WHOLE - WHOLE; }

// Reads a frame. Counts are mapped before they are interpolated, so a hot pixel cannot smear.
template <int N, bool YUV> struct Reader {
    const FrameView& source;
    const Chroma& chroma;
    float sign, black;

    __device__ __forceinline__ Reader(const FrameView& source, const Chroma& chroma)
        : source(source), chroma(chroma), sign(source.invert ? -1.f : 1.f), black(source.invert ? 255.f : 0.f) {}

    __device__ __forceinline__ Levels<N> mapped(int count) const {
        return Levels<N>::all(nearest_whole(fminf(to_float(max(count - source.low, 0)) * source.gain, 255.f)));
    }

    // Each sample is converted and clipped by itself, as if the whole frame had been.
    __device__ __forceinline__ Levels<3> converted(const unsigned char* at, int x, int y) const {
        const int column = (x + chroma.left) & ~1, row = (y + chroma.top) >> chroma.row_shift;
        const unsigned char* u_at =
            chroma.address + (long long)row * source.row_stride + (long long)column * source.pixel_stride;
        const float u = to_float(__ldg(u_at)) - 128.f, v = to_float(__ldg(u_at + source.pixel_stride)) - 128.f;
        const float luma = fmaxf(to_float(__ldg(at)) - 16.f, 0.f) * LUMA_GAIN;
        const auto level = [](float value) { return nearest_whole(fminf(fmaxf(value, 0.f), 255.f)); };
        return {level(fmaf(v, chroma.v_in_red, luma)),
                level(fmaf(v, chroma.v_in_green, fmaf(u, chroma.u_in_green, luma))),
                level(fmaf(u, chroma.u_in_blue, luma))};
    }

    // Of pixel (x, y), which is at `at`. Not yet inverted, which can wait until the samples have been summed.
    __device__ __forceinline__ Levels<N> levels(const unsigned char* at, int x, int y) const {
        Levels<N> levels;
        if constexpr (YUV) {
            levels = converted(at, x, y);
        } else if constexpr (N == 3) {
            for (int channel = 0; channel < 3; ++channel)
                levels.at[channel] = to_float(__ldg(at + channel * source.channel_stride));
        } else {
            levels = mapped(grey_at(source, at));
        }
        return levels;
    }

    // A resize repeats the frame's edge; a warp sees padding beyond it.
    __device__ __forceinline__ Levels<N> bilinear(float x, float y, bool pad_outside) const {
        const float left = floorf(x), top = floorf(y), across = x - left, down = y - top;
        const int first_column = left, first_row = top;
        auto sum = Levels<N>::all(0.f);
#pragma unroll(YUV ? 2 : 4)  // or registers would spill
        for (int corner = 0; corner < 4; ++corner) {
            const int column = first_column + corner % 2, row = first_row + corner / 2;
            const int inside_column = min(max(column, 0), source.width - 1),
                      inside_row = min(max(row, 0), source.height - 1);
            const bool padded = pad_outside && (column != inside_column || row != inside_row);
            const auto sample = levels(pixel_at(source, inside_column, inside_row), inside_column, inside_row);
            const float weight = (corner % 2 ? across : 1.f - across) * (corner / 2 ? down : 1.f - down);
            sum.add(padded ? Levels<N>::all(fmaf(PAD_VALUE, sign, black)) : sample, weight);
        }
        return sum;
    }

    __device__ __forceinline__ Levels<N> area_mean(float x, float y, float wide, float tall) const {
        const int left = x, top = y;
        const int columns = min(__float2int_ru(x + wide), source.width) - left;
        const int rows = min(__float2int_ru(y + tall), source.height) - top;
        // Only the first and the last of a row or a column are partly covered.
        const float first_share = to_float(left + 1) - x,
                    last_share = fminf(x + wide - to_float(left + columns - 1), 1.f);
        const unsigned char* line = pixel_at(source, left, top);
        auto sum = Levels<N>::all(0.f);
#pragma unroll 1
        for (int row = 0; row < rows; ++row, line += source.row_stride) {
            auto of_row = Levels<N>::all(0.f);
            of_row.add(levels(line, left, top + row), first_share);
            of_row.add(levels(line + (columns - 1ll) * source.pixel_stride, left + columns - 1, top + row),
                       columns > 1 ? last_share : 0.f);
            const unsigned char* at = line;
#pragma unroll 1
            for (int column = 2; column < columns; ++column)
                of_row.add(levels(at += source.pixel_stride, left + column - 1, top + row), 1.f);
            const float upper = to_float(top + row);
            sum.add(of_row, fminf(upper + 1.f, y + tall) - fmaxf(upper, y));
        }
        return sum;
    }

    __device__ __forceinline__ Levels<N> warped(unsigned x, unsigned y) const {
        const float step = source.share;
        const auto between = [](float from, float to, float fraction) { return fmaf(to - from, fraction, from); };
        // All of a pixel's samples lie in one cell of the grid.
        const float2* cell = source.grid + y / WARP_STEP * source.grid_columns + x / WARP_STEP;
        const float2 a = __ldg(cell), b = __ldg(cell + 1);
        const float2 c = __ldg(cell + source.grid_columns), d = __ldg(cell + source.grid_columns + 1);
        auto sum = Levels<N>::all(0.f);
#pragma unroll 1
        for (int row = 0; row < source.taps; ++row) {
            const float down = (to_float(y % WARP_STEP) + (to_float(row) + 0.5f) * step) / WARP_STEP;
#pragma unroll 1
            for (int column = 0; column < source.taps; ++column) {
                const float across = (to_float(x % WARP_STEP) + (to_float(column) + 0.5f) * step) / WARP_STEP;
                const float source_x = between(between(a.x, b.x, across), between(c.x, d.x, across), down);
                const float source_y = between(between(a.y, b.y, across), between(c.y, d.y, across), down);
                sum.add(bilinear(source_x, source_y, true), step * step);
            }
        }
        return sum;
    }
};

// Pixel (x, y) of the network's input, from 0 to 1. With ONLY_COPIES it has no branch, so several can load at once.
template <int N, bool ONLY_COPIES, bool YUV = false>
__device__ __forceinline__ Colour input_pixel(const Item& item, const FrameView& source, int x, int y) {
    const Reader<N, YUV> reader(source, item.chroma);
    x -= item.left, y -= item.top;
    const bool inside = (unsigned)x < (unsigned)item.width && (unsigned)y < (unsigned)item.height;
    auto sum = Levels<N>::all(0.f);
    float share = 1.f;
    if (ONLY_COPIES) {
        if (!inside) x = y = 0;
        const unsigned char* at = pixel_at(source, x, y);
        // Byte by byte, so that 8-bit and 16-bit frames take the same instructions.
        sum = N == 3 ? reader.levels(at, x, y)
                     : reader.mapped(__ldg(at) | (__ldg(at + source.wide) & -source.wide) << 8);
    } else if (inside && source.address) {
        const float wide = source.shrink_x, tall = source.shrink_y;
        if (source.method == COPY) {
            sum = reader.levels(pixel_at(source, x, y), x, y);
        } else if (source.taps) {  // WARP. One more test of `method` would compile to a jump through a table
            sum = reader.warped(x, y);
        } else if (source.method == AREA) {
            sum = reader.area_mean(to_float(x) * wide, to_float(y) * tall, wide, tall);
            share = source.share;
        } else {
            sum = reader.bilinear(fmaf(to_float(x) + 0.5f, wide, -0.5f), fmaf(to_float(y) + 0.5f, tall, -0.5f), false);
        }
    }
    const auto value = [&](int channel) {  // whole levels, as the network saw in training
        const float level = nearest_whole(fmaxf(fmaf(sum.at[channel % N], share * reader.sign, reader.black), 0.f));
        return (inside ? level : PAD_VALUE) * (1.f / 255.f);
    };
    return {value(0), value(1), value(2)};
}

__device__ __forceinline__ unsigned short half_bits(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

__device__ __forceinline__ unsigned two_halves(float low, float high) {
    return half_bits(low) | (unsigned)half_bits(high) << 16;
}

__device__ __forceinline__ void store_planes(void* out, int channels, int half, size_t plane, size_t pixel,
                                             Colour colour) {
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        if (channel >= channels) return;
        const size_t index = (blockIdx.z * channels + channel) * plane + pixel;
        const float value = channel == 0 ? colour.r : channel == 1 ? colour.g : colour.b;
        if (half) ((unsigned short*)out)[index] = half_bits(value);
        else ((float*)out)[index] = value;
    }
}

template <bool YUV, class Store>
__device__ __forceinline__ void any_pair(const Item& item, int x, int top, const Store& store) {
#pragma unroll 1
    for (int y = top; y < top + THREAD_ROWS; ++y) {
        asm volatile("" ::: "memory");  // read the parameters again, since keeping them all would spill registers
        const Colour rgb = input_pixel<3, false, YUV>(item, item.rgb, x, y);
        const bool false_colour = item.ir.colour && !item.ir.to_grey;
        store(y, rgb,
              false_colour ? input_pixel<3, false>(item, item.ir, x, y) : input_pixel<1, false>(item, item.ir, x, y));
    }
}

// Block: (32, 8). Grid: (width / 32, height / 32, pairs).
// If `packed` is 0 the outputs are NCHW. If it is 4 or 8, `rgb_out` is NHWC with that many channels, visible first.
extern "C" __global__ void __launch_bounds__(256, 4)
preprocess(const Params* __restrict__ params, void* __restrict__ rgb_out, void* __restrict__ ir_out, int rgb_channels,
           int ir_channels, int packed, int half) {
    __shared__ Item item;
    share_item(item, params, blockIdx.z);
    const int x = blockIdx.x * 32 + threadIdx.x, top = (blockIdx.y * 8 + threadIdx.y) * THREAD_ROWS;
    const int width = gridDim.x * 32;
    const size_t plane = width * gridDim.y * 8 * THREAD_ROWS;
    const auto store = [&](int y, Colour rgb, Colour ir) {
        const size_t pixel = y * width + x, index = blockIdx.z * plane + pixel;
        if (!packed) {
            store_planes(rgb_out, rgb_channels, half, plane, pixel, rgb);
            store_planes(ir_out, ir_channels, half, plane, pixel, ir);
        } else if (half) {
            const unsigned first = two_halves(rgb.r, rgb.g), second = two_halves(rgb.b, ir.r);
            if (packed == 4) ((uint2*)rgb_out)[index] = uint2{first, second};
            else ((uint4*)rgb_out)[index] = uint4{first, second, two_halves(ir.g, ir.b), 0};
        } else {
            ((float4*)rgb_out)[index * (packed / 4)] = float4{rgb.r, rgb.g, rgb.b, ir.r};
            if (packed == 8) ((float4*)rgb_out)[index * 2 + 1] = float4{ir.g, ir.b, 0.f, 0.f};
        }
    };

    const auto is_copied = [](const FrameView& source) { return source.address && source.method == COPY; };
    // The usual pair: at the input's own size.
    if (is_copied(item.rgb) && is_copied(item.ir) && !item.ir.colour && !item.chroma.address) {
        Colour rgb[THREAD_ROWS], ir[THREAD_ROWS];
#pragma unroll
        for (int row = 0; row < THREAD_ROWS; ++row) {
            rgb[row] = input_pixel<3, true>(item, item.rgb, x, top + row);
            ir[row] = input_pixel<1, true>(item, item.ir, x, top + row);
        }
#pragma unroll
        for (int row = 0; row < THREAD_ROWS; ++row) store(top + row, rgb[row], ir[row]);
        return;
    }
    if (item.chroma.address) any_pair<true>(item, x, top, store);
    else any_pair<false>(item, x, top, store);
}
