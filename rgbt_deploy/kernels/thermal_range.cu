// The exact percentiles of a 16-bit frame. The twin is ThermalMapping.bounds.

constexpr int BAND = 256;  // counts. A frame has few bands in use, and only those are read and cleared
constexpr int HISTOGRAM_THREADS = 1024;
constexpr int NEAR_BINS = 8192;

struct Histogram { unsigned counts[BAND][BAND], bands[BAND]; };

// Grid: (any, pairs). `histograms` is all zero on entry.
extern "C" __global__ void __launch_bounds__(HISTOGRAM_THREADS)
thermal_histogram(const Params* params, Histogram* histograms) {
    const Source source = item_of(params, blockIdx.y).ir;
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

// Grid: (1, pairs). Writes low and gain into the parameter block, and clears the histogram for the next call.
extern "C" __global__ void __launch_bounds__(BAND) thermal_bounds(Params* params, Histogram* histograms) {
    Source& source = item_of(params, blockIdx.y).ir;
    Histogram& histogram = histograms[blockIdx.y];
    const unsigned ranks[2] = {source.rank_low, source.rank_high}, in_band = histogram.bands[threadIdx.x];
    const int min_range = source.min_range;
    if (!min_range) return;

    __shared__ unsigned bands[2], ranks_within[2], used[BAND];
    __shared__ int bounds[2];
    const unsigned before_band = running_total(in_band).before;
    for (int end = 0; end < 2; ++end)  // unsigned, so an earlier rank is out of range too
        if (ranks[end] - before_band < in_band) bands[end] = threadIdx.x, ranks_within[end] = ranks[end] - before_band;
    __syncthreads();

    const unsigned pixels[2] = {histogram.counts[bands[0]][threadIdx.x], histogram.counts[bands[1]][threadIdx.x]};
    for (int end = 0; end < 2; ++end) {
        if (ranks_within[end] - running_total(pixels[end]).before < pixels[end])
            bounds[end] = bands[end] * BAND + threadIdx.x;
        __syncthreads();
    }

    const Running place = running_count(in_band != 0);
    if (in_band) used[place.before] = threadIdx.x;
    __syncthreads();
    for (int index = 0; index < place.total; ++index) histogram.counts[used[index]][threadIdx.x] = 0;
    histogram.bands[threadIdx.x] = 0;

    if (threadIdx.x == 0) {
        const int low = bounds[0] - max(min_range - (bounds[1] - bounds[0]), 0) / 2;
        source.low = low;
        source.gain = 255.f / max(bounds[1] - low, min_range);
    }
}
