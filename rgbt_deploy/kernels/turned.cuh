// The area that two turned boxes share. The twin is frames/turned.py, which explains the method.

struct alignas(16) Turn { float half_width, half_height, cos, sin; };

__device__ __forceinline__ float pressed(float value, float reach) { return fminf(fmaxf(value, -reach), reach); }

// (x, y) is the second box's centre less the first's.
__device__ float shared_area(const Turn& a, const Turn& b, float x, float y) {
    // The second box's centre and half-sides, in the first's axes.
    const float cos = b.cos * a.cos + b.sin * a.sin, sin = b.sin * a.cos - b.cos * a.sin;
    const float2 along{b.half_width * cos, b.half_width * sin}, across{-b.half_height * sin, b.half_height * cos};
    float2 from{x * a.cos + y * a.sin - along.x - across.x, y * a.cos - x * a.sin - along.y - across.y};

    float area = 0.f;
#pragma unroll 1
    for (int edge = 0; edge < 4; ++edge) {
        const float2 side = edge % 2 ? across : along;
        const float length = edge < 2 ? 2.f : -2.f;
        const float2 to{from.x + length * side.x, from.y + length * side.y};
        const float start = pressed(from.y, a.half_height), end = pressed(to.y, a.half_height);
        const float slope = __fdividef(to.x - from.x, start == end ? 1.f : to.y - from.y);
        const float x_at_start = from.x + slope * (start - from.y), x_at_end = from.x + slope * (end - from.y);

        const float low = fminf(x_at_start, x_at_end), high = fmaxf(x_at_start, x_at_end), reach = a.half_width;
        const float left = fminf(high, -reach) - fminf(low, -reach), right = fmaxf(high, reach) - fmaxf(low, reach);
        const float within = pressed(high, reach) - pressed(low, reach) + 1e-6f;
        const float moment = reach * (right - left) + within * (pressed(low, reach) + pressed(high, reach)) * 0.5f;
        area += __fdividef(moment, left + right + within) * (end - start);
        from = to;
    }
    return fabsf(area);
}
