// Which pixels a block works on. The grid is (tiles, shares of the channels, images).

// One axis of a region. Block number n along it owns `step` pixels from n x step, and works on `count` of them from
// `first`, counted from its first own one. So with a halo of one pixel, `first` is -1 and `count` is step + 2.
struct Span { int size, tiles, step, first, count; };
struct Region { Span y, x; };

// One axis of a convolution's or a pool's window.
struct Taps { int kernel, stride, pad; };
struct Window { Taps y, x; };

constexpr Span owned(Span span) { return {span.size, span.tiles, span.step, 0, span.step}; }

// Of a number below LIMIT. Two instructions, where a division of any 32-bit number takes up to four slower ones.
template <unsigned DIVISOR, unsigned LIMIT> DEVICE unsigned quotient(unsigned number) {
    constexpr unsigned SHIFT = 20, FACTOR = ((1 << SHIFT) + DIVISOR - 1) / DIVISOR;
    constexpr bool EXACT = 1ull * LIMIT * DIVISOR <= 1 << SHIFT && 1ull * LIMIT * FACTOR < 1ull << 32;
    return EXACT && DIVISOR & DIVISOR - 1 ? number * FACTOR >> SHIFT : number / DIVISOR;
}

// Each of these tests compiles to nothing where it holds for all of the span.
template <Span SPAN> DEVICE bool in_map(int place) {
    if (SPAN.first >= 0 && (SPAN.tiles - 1) * SPAN.step + SPAN.first + SPAN.count <= SPAN.size) return true;
    return unsigned(place) < SPAN.size;
}

template <Span SPAN, Span OTHER> DEVICE bool in_span(int place) {
    if (SPAN.first >= OTHER.first && SPAN.first + SPAN.count <= OTHER.first + OTHER.count) return true;
    return unsigned(place - OTHER.first) < OTHER.count;
}

// A pixel of a region, counted from the block's first own pixel.
template <Region REGION> struct Pixel {
    int y, x;
    bool real = true;  // not a stand-in, which a thread computes on only to keep in step with its warp

    static constexpr int COUNT = REGION.y.count * REGION.x.count;

    // Row by row. Those past the last are stand-ins for it.
    template <int LIMIT> static DEVICE Pixel numbered(unsigned number) {
        const unsigned kept = LIMIT > COUNT ? min(number, COUNT - 1u) : number;
        const int y = quotient<REGION.x.count, COUNT>(kept), x = kept - y * REGION.x.count;
        return {y + REGION.y.first, x + REGION.x.first, kept == number};
    }

    DEVICE Pixel below(int rows) const { return {y + rows, x, real}; }

    static DEVICE int tiles_above() { return quotient<REGION.x.tiles, REGION.y.tiles * REGION.x.tiles>(blockIdx.x); }
    DEVICE int row() const { return tiles_above() * REGION.y.step + y; }
    DEVICE int column() const { return int(blockIdx.x - tiles_above() * REGION.x.tiles) * REGION.x.step + x; }
    DEVICE bool in_map() const { return ::in_map<REGION.y>(row()) & ::in_map<REGION.x>(column()); }
    DEVICE Pixel clamped() const {
        return {y + min(max(row(), 0), REGION.y.size - 1) - row(),
                x + min(max(column(), 0), REGION.x.size - 1) - column()};
    }

    DEVICE bool is_owned() const { return real & in<Region{owned(REGION.y), owned(REGION.x)}>() & in_map(); }

    template <Region OTHER> DEVICE bool in() const {
        return in_span<REGION.y, OTHER.y>(y) & in_span<REGION.x, OTHER.x>(x);
    }
};
