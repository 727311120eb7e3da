// Where a map's pixels are kept: all of them in global memory, or one block's region in shared memory. Both are NHWC.
// An operation may have more channels than the map, which then reads them as zero and does not write them.

extern __shared__ __align__(128) char shared_memory[];

struct MapLayout {
    int height, width, channels;
    float scale;
    int factor;  // with 2, it is read as a map twice as high and wide
    int phases;  // with 4, a pixel is stored with four times the channels, and each of its repeats has its own
};

template <class T, MapLayout LAYOUT> struct Map {
    static constexpr int PIXEL_BYTES = LAYOUT.phases * LAYOUT.channels * sizeof(T);
    static constexpr long long ROW_BYTES = LAYOUT.width * PIXEL_BYTES;
    char* image;

    DEVICE Map(char* batch) : image(batch + blockIdx.z * (LAYOUT.height * ROW_BYTES)) {}

    DEVICE char* at(int row, int column, int channel) const {
        if constexpr (LAYOUT.factor == 2) {
            if (LAYOUT.phases == 4) channel += (row % 2u * 2 + column % 2u) * LAYOUT.channels;
            row >>= 1, column >>= 1;
        }
        return image + channel * int(sizeof(T)) + (row * LAYOUT.width + column) * (long long)PIXEL_BYTES;
    }

    // Written so that a constant number of rows becomes part of the instruction.
    DEVICE char* below(auto pixel, int rows, int channel) const {
        if constexpr (LAYOUT.factor == 2) return at(pixel.row() + rows, pixel.column(), channel);
        else return at(pixel.row(), pixel.column(), channel) + rows * ROW_BYTES;
    }

    template <int N> DEVICE Packed<T, N> load(auto pixel, int channel) const {
        return *(const Packed<T, N>*)at(pixel.row(), pixel.column(), channel);
    }

    // Zero outside the map.
    template <int N> DEVICE Values<N> read(auto pixel, int channel) const {
        Packed<T, N> words{};
        if (pixel.in_map() & (unsigned(channel) < LAYOUT.channels)) words = load<N>(pixel, channel);
        return unpack<T, N>(words, LAYOUT.scale);
    }

    // A block's halo is its neighbours' to write.
    template <int N> DEVICE void write(auto pixel, int channel, const Values<N>& values) const {
        const bool wanted = pixel.is_owned() & (unsigned(channel) < LAYOUT.channels);
        store_global(at(pixel.row(), pixel.column(), channel), pack<T>(values, LAYOUT.scale), wanted);
    }
};

// Along one axis of a tile: the bytes from one pixel to the next, and a gap that follows every `stride` pixels.
// A matrix load reads 16 bytes of each of 8 windows, and the gaps put those in different banks.
struct Pitch { int bytes, stride, gap; };

template <Pitch PITCH> constexpr int along(unsigned pixels) {
    return pixels * PITCH.bytes + pixels / PITCH.stride * PITCH.gap;
}

struct TileLayout {
    Region region;
    int channels;
    float scale;
    Pitch y, x;
    bool zero_padded;  // whether a window looks at what is written outside the map
};

template <class T, TileLayout LAYOUT> struct Tile {
    static constexpr int BYTES = along<LAYOUT.y>(LAYOUT.region.y.count);
    int start;  // in shared memory

    static constexpr int offset(int y, int x, int channel) {
        return along<LAYOUT.y>(y - LAYOUT.region.y.first) + along<LAYOUT.x>(x - LAYOUT.region.x.first) +
               channel * sizeof(T);
    }

    DEVICE char* at(int y, int x, int channel) const { return shared_memory + start + offset(y, x, channel); }

    template <int N> DEVICE Packed<T, N> load(auto pixel, int channel) const {
        return *(const Packed<T, N>*)at(pixel.y, pixel.x, channel);
    }

    template <int N> DEVICE Values<N> read(auto pixel, int channel) const {
        Packed<T, N> words{};
        if (unsigned(channel) < LAYOUT.channels) words = load<N>(pixel, channel);
        return unpack<T, N>(words, LAYOUT.scale);
    }

    template <int N> DEVICE void write(auto pixel, int channel, const Values<N>& values) const {
        auto words = pack<T>(values, LAYOUT.scale);
        if constexpr (LAYOUT.zero_padded) {
#pragma unroll
            for (unsigned& word : words.at) word = pixel.in_map() ? word : 0;
        }
        const bool wanted = pixel.real & pixel.template in<LAYOUT.region>() & (unsigned(channel) < LAYOUT.channels);
        store_shared(at(pixel.y, pixel.x, channel), words, wanted);
    }
};
