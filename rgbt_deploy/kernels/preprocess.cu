// Both frames to the network's input in one pass: registration, resize, padding, channel order, thermal mapping,
// scale, type and layout. The twin is frames/prepare.py; the two agree within a grey level.

constexpr float PAD_VALUE = 114.f;
constexpr int WARP_STEP = 8;

struct Colour {
    float r, g, b;
    __device__ __forceinline__ void add(Colour other, float weight) {
        r = fmaf(other.r, weight, r), g = fmaf(other.g, weight, g), b = fmaf(other.b, weight, b);
    }
};

__device__ __forceinline__ Colour grey(float level) { return {level, level, level}; }

// A source pixel as 8-bit levels. Counts are mapped before they are interpolated, so a hot pixel cannot smear.
__device__ __forceinline__ Colour levels_at(const Source& source, float gain, int x, int y) {
    const unsigned char* at = pixel_at(source, x, y);
    Colour colour;
    if (source.colour && !source.to_grey) {
        colour = {(float)at[0], (float)at[source.channel_stride], (float)at[2 * source.channel_stride]};
    } else {
        const int value = grey_at(source, at);
        colour = grey(source.wide ? fminf(rintf(max(value - source.low, 0) * gain), 255.f) : (float)value);
    }
    return source.invert ? Colour{255.f - colour.r, 255.f - colour.g, 255.f - colour.b} : colour;
}

// A resize repeats the frame's edge; a warp sees padding beyond it.
__device__ __forceinline__ Colour bilinear(const Source& source, float gain, float x, float y, bool pad_outside) {
    const float left = floorf(x), top = floorf(y), across = x - left, down = y - top;
    Colour sum = grey(0.f);
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
        const int column = (int)left + corner % 2, row = (int)top + corner / 2;
        const int inside_column = min(max(column, 0), source.width - 1), inside_row = min(max(row, 0), source.height - 1);
        const bool padded = pad_outside && (column != inside_column || row != inside_row);
        const Colour colour = levels_at(source, gain, inside_column, inside_row);
        sum.add(padded ? grey(PAD_VALUE) : colour, (corner % 2 ? across : 1.f - across) * (corner / 2 ? down : 1.f - down));
    }
    return sum;
}

__device__ __forceinline__ Colour area_mean(const Source& source, float gain, float x, float y, float wide, float tall) {
    Colour sum = grey(0.f);
    const float share = 1.f / (wide * tall);
    for (int row = (int)y; row < y + tall && row < source.height; ++row) {
        const float row_weight = (fminf(row + 1.f, y + tall) - fmaxf((float)row, y)) * share;
        for (int column = (int)x; column < x + wide && column < source.width; ++column)
            sum.add(levels_at(source, gain, column, row), row_weight * (fminf(column + 1.f, x + wide) - fmaxf((float)column, x)));
    }
    return sum;
}

__device__ __forceinline__ float between(float from, float to, float fraction) { return fmaf(to - from, fraction, from); }

__device__ __forceinline__ Colour warped(const Source& source, float gain, int x, int y) {
    // All of a pixel's samples lie in one cell of the grid.
    const float2* cell = source.grid + y / WARP_STEP * source.grid_columns + x / WARP_STEP;
    const float2 a = cell[0], b = cell[1], c = cell[source.grid_columns], d = cell[source.grid_columns + 1];
    const float step = 1.f / source.taps;
    Colour sum = grey(0.f);
    for (int row = 0; row < source.taps; ++row) {
        const float down = (y % WARP_STEP + (row + 0.5f) * step) / WARP_STEP;
        for (int column = 0; column < source.taps; ++column) {
            const float across = (x % WARP_STEP + (column + 0.5f) * step) / WARP_STEP;
            const float source_x = between(between(a.x, b.x, across), between(c.x, d.x, across), down);
            const float source_y = between(between(a.y, b.y, across), between(c.y, d.y, across), down);
            sum.add(bilinear(source, gain, source_x, source_y, true), step * step);
        }
    }
    return sum;
}

// Pixel (x, y) of an inner rectangle of the given size, from 0 to 1.
__device__ __forceinline__ Colour input_pixel(const Source& source, int x, int y, int width, int height) {
    Colour colour = grey(PAD_VALUE);
    if ((unsigned)x < (unsigned)width && (unsigned)y < (unsigned)height) {
        const float gain = source.wide ? 255.f / (source.high - source.low) : 1.f;
        if (!source.address) colour = grey(0.f);
        else if (source.method == COPY) colour = levels_at(source, gain, x, y);
        else if (source.method == WARP) colour = warped(source, gain, x, y);
        else {
            const float wide = (float)source.width / width, tall = (float)source.height / height;
            colour = source.method == AREA
                         ? area_mean(source, gain, x * wide, y * tall, wide, tall)
                         : bilinear(source, gain, fmaf(x + 0.5f, wide, -0.5f), fmaf(y + 0.5f, tall, -0.5f), false);
        }
    }
    const float unit = 1.f / 255.f;  // whole levels, as the network saw in training
    return {rintf(colour.r) * unit, rintf(colour.g) * unit, rintf(colour.b) * unit};
}

#ifdef __CUDA_ARCH__
__device__ __forceinline__ unsigned short half_bits(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

__device__ __forceinline__ unsigned two_halves(float low, float high) {
    return half_bits(low) | (unsigned)half_bits(high) << 16;
}

__device__ __forceinline__ void store_planes(void* out, int channels, int half, size_t plane, size_t pixel, Colour colour) {
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        if (channel >= channels) return;
        const size_t index = (blockIdx.z * channels + channel) * plane + pixel;
        const float value = channel == 0 ? colour.r : channel == 1 ? colour.g : colour.b;
        if (half) ((unsigned short*)out)[index] = half_bits(value);
        else ((float*)out)[index] = value;
    }
}

// Block: (32, 8). Grid: (width / 32, height / 8, pairs).
// If `packed` is 0 the outputs are NCHW. If it is 4 or 8, `rgb_out` is NHWC with that many channels, visible first.
extern "C" __global__ void __launch_bounds__(256)
preprocess(const Params* __restrict__ params, void* __restrict__ rgb_out, void* __restrict__ ir_out, int rgb_channels,
           int ir_channels, int packed, int half) {
    const Item& item = item_of(params, blockIdx.z);
    const int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
    const Colour rgb = input_pixel(item.rgb, x - item.left, y - item.top, item.width, item.height);
    const Colour ir = input_pixel(item.ir, x - item.left, y - item.top, item.width, item.height);

    const size_t plane = gridDim.x * 32 * gridDim.y * 8, pixel = y * gridDim.x * 32 + x;
    const size_t index = blockIdx.z * plane + pixel;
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
}
