// The exact percentiles of a 16-bit frame. The twin is ThermalMapping.bounds.

constexpr int COUNTS = 65536;
constexpr int RANGE_THREADS = 1024;
constexpr int NEAR_BINS = 8192;

// Grid: (any, pairs). `histograms` is all zero on entry.
extern "C" __global__ void __launch_bounds__(RANGE_THREADS)
thermal_histogram(const Params* params, unsigned* histograms) {
    const Source source = item_of(params, blockIdx.y).ir;
    if (!source.min_range) return;
    unsigned* histogram = histograms + blockIdx.y * COUNTS;

    // A scene spans few counts, so global atomics would queue on a few addresses. Counts near that of the frame's
    // centre are gathered in shared memory first.
    __shared__ unsigned near[NEAR_BINS];
    const int first = grey_at(source, pixel_at(source, source.width / 2, source.height / 2)) - NEAR_BINS / 2;
    for (int bin = threadIdx.x; bin < NEAR_BINS; bin += RANGE_THREADS) near[bin] = 0;
    __syncthreads();

    const unsigned width = source.width, pixels = width * source.height;
    for (unsigned pixel = blockIdx.x * RANGE_THREADS + threadIdx.x; pixel < pixels; pixel += gridDim.x * RANGE_THREADS) {
        const int count = grey_at(source, pixel_at(source, pixel % width, pixel / width));
        if ((unsigned)(count - first) < NEAR_BINS) atomicAdd(&near[count - first], 1u);
        else atomicAdd(&histogram[count], 1u);
    }
    __syncthreads();

    for (int bin = threadIdx.x; bin < NEAR_BINS; bin += RANGE_THREADS)
        if (near[bin]) atomicAdd(&histogram[first + bin], near[bin]);
}

// Grid: (1, pairs). Writes low and high into the parameter block, and clears the histogram for the next call.
extern "C" __global__ void __launch_bounds__(RANGE_THREADS) thermal_bounds(Params* params, unsigned* histograms) {
    Source& source = item_of(params, blockIdx.y).ir;
    if (!source.min_range) return;
    constexpr int RUN = COUNTS / RANGE_THREADS;
    unsigned* run = histograms + blockIdx.y * COUNTS + threadIdx.x * RUN;

    __shared__ unsigned through[RANGE_THREADS];  // pixels up to the end of each thread's run of bins
    __shared__ int bounds[2];
    unsigned own = 0;
    for (int quad = 0; quad < RUN / 4; ++quad) {
        const uint4 bins = ((const uint4*)run)[quad];
        own += bins.x + bins.y + bins.z + bins.w;
    }
    through[threadIdx.x] = own;
    __syncthreads();
    for (unsigned step = 1; step < RANGE_THREADS; step *= 2) {
        const unsigned earlier = threadIdx.x >= step ? through[threadIdx.x - step] : 0;
        __syncthreads();
        through[threadIdx.x] += earlier;
        __syncthreads();
    }

    if (own) {
        const unsigned rank_low = source.rank_low, rank_high = source.rank_high;
        unsigned before = through[threadIdx.x] - own;
        if (rank_low - before < own || rank_high - before < own) {  // unsigned, so an earlier rank is out of range too
            for (int bin = 0; bin < RUN; before += run[bin++]) {
                if (rank_low - before < run[bin]) bounds[0] = threadIdx.x * RUN + bin;
                if (rank_high - before < run[bin]) bounds[1] = threadIdx.x * RUN + bin;
            }
        }
        for (int quad = 0; quad < RUN / 4; ++quad) ((uint4*)run)[quad] = uint4{0, 0, 0, 0};
    }
    __syncthreads();

    if (threadIdx.x == 0) {
        const int low = bounds[0] - max(source.min_range - (bounds[1] - bounds[0]), 0) / 2;
        source.low = low;
        source.high = max(bounds[1], low + source.min_range);
    }
}
