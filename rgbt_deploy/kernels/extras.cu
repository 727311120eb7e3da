// What a task other than detection needs on the host besides the boxes. The twin is HostPipeline._select.

constexpr int EXTRAS_THREADS = 256;

// Grid: (any, pairs). After the room for `kept_stride` rows, a pair's results get its `dense_size` floats of `dense`,
// then for each box that nms kept `extra_rows` values of its column, from `first_row` on and round to its start.
// With no box, it gets nothing. A classifier has no boxes, and no `kept_counts`.
extern "C" __global__ void __launch_bounds__(EXTRAS_THREADS)
copy_extras(const Params* params, const float* predictions, int rows, int first_row, int extra_rows, int anchors,
            const Candidate* kept, int kept_stride, const int* kept_counts, const float* dense, int dense_size) {
    const size_t pair = blockIdx.y;
    const int first = blockIdx.x * EXTRAS_THREADS + threadIdx.x, step = gridDim.x * EXTRAS_THREADS;
    float* results = params->results + pair * params->result_stride;
    float* out = results + 2 + 6 * kept_stride;
    if (kept_counts && !kept_counts[pair]) return;
    const int count = kept_counts ? kept_counts[pair] * extra_rows : 0;

    for (int index = first; index < dense_size; index += step) out[index] = dense[pair * dense_size + index];
    for (int index = first; index < count; index += step) {
        const size_t row = pair * rows + (first_row + index % extra_rows) % rows;
        out[dense_size + index] = predictions[row * anchors + kept[pair * kept_stride + index / extra_rows].anchor];
    }
}
