// The predictions above the score threshold, as sort keys. The twin is runtime/nms.py.
//
// Atomics append the keys in any order. Each key is unique and holds the score, then the anchor and class inverted,
// so sorting gives the same order on every run, ties included.

constexpr int SELECT_THREADS = 256;

// Grid: (anchors / SELECT_THREADS, pairs). `keys` has room for every anchor and class; `counts` is zero on entry.
extern "C" __global__ void __launch_bounds__(SELECT_THREADS)
select_candidates(const Params* __restrict__ params, const float* __restrict__ predictions, int rows, int classes,
                  int anchors, u64* __restrict__ keys, unsigned* __restrict__ counts) {
    const int anchor = blockIdx.x * SELECT_THREADS + threadIdx.x;
    if (anchor >= anchors) return;
    const size_t row = anchors;
    const float* column = predictions + blockIdx.y * rows * row + anchor;

    const float conf = params->conf;
    const bool multi_label = params->multi_label;
    float best = 0.f;
    int best_class = 0;
    for (int first = 0; first < classes; first += 8) {  // so that eight loads are in flight at once
#pragma unroll
        for (int id = first; id < first + 8; ++id) {
            const float score = column[(4 + min(id, classes - 1)) * row];
            if (score > best) best = score, best_class = id;
        }
    }
    if (!(best > conf)) return;
    if (!(isfinite(column[0]) & isfinite(column[row]) & isfinite(column[2 * row]) & isfinite(column[3 * row]))) return;

    const int first = multi_label ? 0 : best_class, last = multi_label ? classes - 1 : best_class;
    for (int id = first; id <= last; ++id) {
        const float score = column[(4 + id) * row];
        if (!(score > conf) || !(params->wanted[id / 32] >> id % 32 & 1)) continue;
        const unsigned slot = atomicAdd(&counts[blockIdx.y], 1u);
        // Positive floats order as their bits do.
        keys[blockIdx.y * classes * row + slot] =
            (u64)__float_as_uint(score) << 32 | ~((unsigned)anchor * classes + id);
    }
}
