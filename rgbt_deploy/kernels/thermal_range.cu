// The counts of a 16-bit frame that become black and white. The twin is ThermalMapping.bounds.

constexpr int BAND = 256;  // counts. A frame has few bands in use, and only those are read and cleared
constexpr int HISTOGRAM_THREADS = 1024;
constexpr int NEAR_BINS = 8192;

struct Histogram { unsigned counts[BAND][BAND], bands[BAND]; };

// Grid: (any, pairs). `histograms` is all zero on entry.
extern "C" __global__ void __launch_bounds__(HISTOGRAM_THREADS)
thermal_histogram(const Params* params, Histogram* histograms) {
    const FrameView source = item_of(params, blockIdx.y).ir;
    if (!source.min_range) return;
    Histogram& histogram = histograms[blockIdx.y];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;

    // A scene spans few counts, so global atomics would queue on a few addresses. Counts near that of the frame's
    // centre are gathered in shared memory first.
    __shared__ unsigned near[NEAR_BINS];
    const int first =
        grey_at(source, pixel_at(source, source.width / 2, source.height / 2)) / BAND * BAND - NEAR_BINS / 2;
    for (int bin = threadIdx.x; bin < NEAR_BINS; bin += HISTOGRAM_THREADS) near[bin] = 0;
    __syncthreads();

    // A warp takes a stretch of a row, and starts all its loads before it counts any.
    constexpr int AT_ONCE = 10;
    const int stretches = (source.width + 32 * AT_ONCE - 1) / (32 * AT_ONCE);
    for (int job = blockIdx.x * 32 + warp; job < source.height * stretches; job += gridDim.x * 32) {
        const int y = job / stretches, left = job % stretches * 32 * AT_ONCE + lane;
        int counts[AT_ONCE];
        const auto load = [&](auto read) {
#pragma unroll
            for (int step = 0; step < AT_ONCE; ++step)
                counts[step] = read(pixel_at(source, min(left + 32 * step, source.width - 1), y));
        };
        if (source.colour) load([&](const unsigned char* at) { return grey_at(source, at); });
        else load([](const unsigned char* at) { return __ldg((const unsigned short*)at); });
#pragma unroll
        for (int step = 0; step < AT_ONCE; ++step) {
            const unsigned count = counts[step];
            if (left + 32 * step >= source.width) break;
            if (count - first < NEAR_BINS) {
                atomicAdd(&near[count - first], 1u);
            } else {
                atomicAdd(&histogram.counts[count / BAND][count % BAND], 1u);
                atomicAdd(&histogram.bands[count / BAND], 1u);
            }
        }
    }
    __syncthreads();

    static_assert(NEAR_BINS / BAND == HISTOGRAM_THREADS / 32, "a warp for each band");
    const int band = first / BAND + warp;
    unsigned in_band = 0;
    for (int bin = lane; bin < BAND; bin += 32) {
        const unsigned pixels = near[warp * BAND + bin];
        if (pixels) atomicAdd(&histogram.counts[band][bin], pixels);
        in_band += pixels;
    }
    in_band = through_own_lane(in_band);
    if (lane == 31 && in_band) atomicAdd(&histogram.bands[band], in_band);
}

struct Ends { int at[2]; };  // something of each end of a range, the low one first

// Questions about a histogram. The block has a thread for each band, and all of them must ask.
struct Lookup {
    const Histogram& histogram;
    unsigned in_band;
    Running bands;

    __device__ Lookup(const Histogram& of)
        : histogram(of), in_band(of.bands[threadIdx.x]), bands(running_total(in_band)) {}

    // The counts of the pixels that stand at these places, when all are sorted.
    __device__ Ends counts_at(Ends ranks) const {
        __shared__ unsigned band[2], rank_within[2];
        __shared__ Ends counts;
        for (int end = 0; end < 2; ++end) {
            const unsigned within = ranks.at[end] - bands.before;  // unsigned, so an earlier rank is out of range too
            if (within < in_band) band[end] = threadIdx.x, rank_within[end] = within;
        }
        __syncthreads();
        const unsigned pixels[2] = {histogram.counts[band[0]][threadIdx.x], histogram.counts[band[1]][threadIdx.x]};
        for (int end = 0; end < 2; ++end) {
            if (rank_within[end] - running_total(pixels[end]).before < pixels[end])
                counts.at[end] = band[end] * BAND + threadIdx.x;
            __syncthreads();
        }
        return counts;
    }

    // How many pixels have lower counts than these, which may lie outside 16 bits.
    __device__ Ends pixels_below(Ends counts) const {
        Ends below;
        for (int end = 0; end < 2; ++end) {
            const int count = min(max(counts.at[end], 0), BAND * BAND), thread = threadIdx.x;
            below.at[end] = thread < count / BAND ? in_band : 0;
            if (thread < count % BAND) below.at[end] += histogram.counts[count / BAND][thread];
        }
        for (int end = 0; end < 2; ++end) {
            below.at[end] = running_total(below.at[end]).total;
            __syncthreads();
        }
        return below;
    }
};

// Grid: (1, pairs). Writes low and gain into the parameter block, and clears the histogram for the next call.
extern "C" __global__ void __launch_bounds__(BAND) thermal_bounds(Params* params, Histogram* histograms) {
    FrameView& source = item_of(params, blockIdx.y).ir;
    Histogram& histogram = histograms[blockIdx.y];
    const int min_range = source.min_range;
    const Tails tails = source.tails;
    if (!min_range) return;
    const Lookup lookup(histogram);

    const auto ranks = [](int first, int last, const unsigned* shares) {
        return Ends{first + int(__umulhi(last - first, shares[0])), last - int(__umulhi(last - first, shares[1]))};
    };
    const Ends core = lookup.counts_at(ranks(0, lookup.bands.total - 1, tails.beside_core));
    const int width = max(core.at[1] - core.at[0], min_range);
    const Ends scene =
        lookup.pixels_below({core.at[0] - tails.reach[0] * width, core.at[1] + tails.reach[1] * width + 1});
    const Ends bounds = lookup.counts_at(ranks(scene.at[0], scene.at[1] - 1, tails.clipped));

    __shared__ unsigned used[BAND];
    const Running place = running_count(lookup.in_band != 0);
    if (lookup.in_band) used[place.before] = threadIdx.x;
    __syncthreads();
    for (int index = 0; index < place.total; ++index) histogram.counts[used[index]][threadIdx.x] = 0;
    histogram.bands[threadIdx.x] = 0;

    if (threadIdx.x == 0) {
        const int low = bounds.at[0] - max(min_range - (bounds.at[1] - bounds.at[0]), 0) / 2;
        source.low = low;
        source.gain = 255.f / max(bounds.at[1] - low, min_range);
    }
}
