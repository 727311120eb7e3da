// Sort, greedy non-maximum suppression, and boxes back to the camera's pixels. One block serves a pair.
// The twin is runtime/nms.py. Both compute in float32 without fused multiply-add, so they agree bit for bit. Turned
// boxes agree to within the error of the GPU's sine.

constexpr int NMS_THREADS = 1024;
constexpr int ROUND = 4096;  // the keys that are sorted at a time, in shared memory
constexpr int RIVALS = 256;  // the boxes that are held in shared memory at a time
constexpr unsigned MAX_CANDIDATES = 30000;

struct alignas(16) Box { float x1, y1, x2, y2; };  // of a turned box, the upright one around it

struct Candidate {
    Box box;
    float score;
    int class_id, anchor;
};

// What NMS compares of a candidate. `turn` is only of a turned box.
struct Outline {
    Box box;
    Turn turn;
    int class_id;  // 0 if classes do not matter
};

template <bool TURNED> struct Rivals {
    Box boxes[RIVALS];
    Turn turns[TURNED ? RIVALS : 1];
    int classes[RIVALS];

    __device__ __forceinline__ Outline get(int index) const {
        return {boxes[index], TURNED ? turns[index] : Turn{}, classes[index]};
    }
    __device__ __forceinline__ void set(int index, const Outline& outline) {
        boxes[index] = outline.box, classes[index] = outline.class_id;
        if (TURNED) turns[index] = outline.turn;
    }
};

// One pair's. A turned box's angle is the last row.
template <bool TURNED> struct Predictions {
    const float* values;
    int rows, classes;
    size_t anchors;

    __device__ __forceinline__ Turn turn(int anchor) const {
        if (!TURNED) return {};
        const float* column = values + anchor;
        const float angle = column[(rows - 1) * anchors];
        return {column[2 * anchors] * 0.5f, column[3 * anchors] * 0.5f, __cosf(angle), __sinf(angle)};
    }

    __device__ __forceinline__ Candidate candidate(u64 key) const {
        const unsigned index = ~(unsigned)key;
        const int anchor = index / classes;
        const float* column = values + anchor;
        const float x = column[0], y = column[anchors];
        float across = column[2 * anchors] * 0.5f, down = column[3 * anchors] * 0.5f;
        if (TURNED) {
            const Turn own = turn(anchor);
            across = fabsf(own.half_width * own.cos) + fabsf(own.half_height * own.sin);
            down = fabsf(own.half_width * own.sin) + fabsf(own.half_height * own.cos);
        }
        const Box box{x - across, y - down, x + across, y + down};
        return {box, __uint_as_float(key >> 32), (int)(index % classes), anchor};
    }

    __device__ __forceinline__ Outline outline(const Candidate& candidate, int class_mask) const {
        return {candidate.box, turn(candidate.anchor), candidate.class_id & class_mask};
    }
};

template <bool TURNED>
__device__ __forceinline__ bool suppresses(const Rivals<TURNED>& rivals, int index, const Outline& other, float iou) {
    const Box a = rivals.boxes[index], &b = other.box;
    const float width = fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), height = fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1);
    if (!(width > 0.f && height > 0.f && rivals.classes[index] == other.class_id)) return false;
    if (TURNED) {
        const Turn first = rivals.turns[index], &second = other.turn;
        const float overlap =
            shared_area(first, second, (b.x1 + b.x2 - a.x1 - a.x2) * 0.5f, (b.y1 + b.y2 - a.y1 - a.y2) * 0.5f);
        const float both = 4.f * (first.half_width * first.half_height + second.half_width * second.half_height);
        return iou < 1.f && overlap > iou * (both - overlap);
    }
    const float overlap = width * height;
    return overlap / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - overlap) > iou;
}

// Whether a box outlasts those of the 32 rivals from `first` on whose bits are set.
template <bool TURNED>
__device__ __forceinline__ bool outlasts(const Rivals<TURNED>& rivals, int first, unsigned bits, const Outline& own,
                                         float iou) {
    const Box& b = own.box;
    unsigned touching = 0;  // few are, which four comparisons show
#pragma unroll
    for (int bit = 0; bit < 32; ++bit) {
        const Box a = rivals.boxes[first + bit];
        if ((a.x1 < b.x2) & (b.x1 < a.x2) & (a.y1 < b.y2) & (b.y1 < a.y2)) touching |= 1u << bit;
    }
    for (touching &= bits; touching; touching &= touching - 1)
        if (suppresses(rivals, first + __ffs(touching) - 1, own, iou)) return false;
    return true;
}

// The `rank`-th largest of the keys below `ceiling`, counting from 1: a radix select, a byte at a time.
__device__ u64 ranked_key(const u64* keys, unsigned count, u64 ceiling, unsigned rank) {
    __shared__ unsigned digits[256], chosen_digit, rank_within;
    u64 prefix = 0;
    for (int shift = 56; shift >= 0; shift -= 8) {
        if (threadIdx.x < 256) digits[threadIdx.x] = 0;
        __syncthreads();
        for (unsigned index = threadIdx.x; index < count; index += NMS_THREADS) {
            const u64 key = keys[index];
            if (key < ceiling && (key ^ prefix) >> shift < 256) atomicAdd(&digits[key >> shift & 255], 1u);
        }
        __syncthreads();
        const unsigned digit = 255 - threadIdx.x, with_digit = threadIdx.x < 256 ? digits[digit] : 0;
        const unsigned above = running_total(with_digit).before;
        if (above < rank && rank <= above + with_digit) chosen_digit = digit, rank_within = rank - above;
        __syncthreads();
        prefix |= (u64)chosen_digit << shift;
        rank = rank_within;
    }
    return prefix;
}

// Fill `sorted` with the `size` keys from `floor` up to below `ceiling`, largest first: a bitonic sort.
__device__ void gather_sorted(const u64* keys, unsigned count, u64 floor, u64 ceiling, unsigned size, u64* sorted) {
    __shared__ unsigned gathered;
    unsigned padded = 1;
    while (padded < size) padded *= 2;
    if (threadIdx.x == 0) gathered = 0;
    for (unsigned index = size + threadIdx.x; index < padded; index += NMS_THREADS) sorted[index] = 0;
    __syncthreads();
    for (unsigned index = threadIdx.x; index < count; index += NMS_THREADS) {
        const u64 key = keys[index];
        if (floor <= key && key < ceiling) sorted[atomicAdd(&gathered, 1u)] = key;
    }
    __syncthreads();
    for (unsigned run = 2; run <= padded; run *= 2) {
        for (unsigned gap = run / 2; gap; gap /= 2) {
#pragma unroll
            for (int turn = 0; turn < ROUND / 2; turn += NMS_THREADS) {
                const unsigned pair = turn + threadIdx.x;
                if (pair >= padded / 2) break;
                const unsigned first = 2 * pair - (pair & (gap - 1));
                const u64 a = sorted[first], b = sorted[first + gap];
                if ((a < b) == !(first & run)) sorted[first] = b, sorted[first + gap] = a;
            }
            // A warp's pairs lie among 64 keys of its own while the gap is at most 32. The next gap is half this, or
            // `run`.
            if (gap > 32 || (gap == 1 && run > 32)) __syncthreads();
            else __syncwarp();
        }
    }
    __syncthreads();
}

// Greedy suppression among up to 32 rivals, best first: the bits of those that survive. Every thread must call it.
template <bool TURNED> __device__ unsigned survivors_among(const Rivals<TURNED>& rivals, int count, float iou) {
    __shared__ unsigned suppressors[32];  // of each rival, as bits
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    if (warp < count) {
        const bool beats = lane < warp && suppresses(rivals, lane, rivals.get(warp), iou);
        const unsigned bits = __ballot_sync(ALL_LANES, beats);
        if (lane == 0) suppressors[warp] = bits;
    }
    __syncthreads();
    // A rival survives if none of its suppressors does. Each pass settles at least one more, and usually nearly all.
    const unsigned own = lane < count ? suppressors[lane] : 0;
    unsigned survivors = 0, before;
    do {
        before = survivors;
        survivors = __ballot_sync(ALL_LANES, lane < count && !(own & before));
    } while (survivors != before);
    return survivors;
}

__device__ __forceinline__ void write_row(float* row, const Candidate& kept, const Item& item) {
    const Box& box = kept.box;
    const auto back = [](float value, int pad, float scale, float extent, float origin) {
        return fminf(fmaxf((value - pad) * scale, 0.f), extent) + origin;
    };
    float2* pairs = (float2*)row;  // fewer writes across the bus
    pairs[0] = float2{back(box.x1, item.left, item.scale_x, item.window_width, item.window_left),
                      back(box.y1, item.top, item.scale_y, item.window_height, item.window_top)};
    pairs[1] = float2{back(box.x2, item.left, item.scale_x, item.window_width, item.window_left),
                      back(box.y2, item.top, item.scale_y, item.window_height, item.window_top)};
    pairs[2] = float2{kept.score, (float)kept.class_id};
}

// Grid: (1, pairs). A pair's results are their count, one unused float, then rows of x1, y1, x2, y2, score, class.
// `kept` has room for `kept_stride` candidates a pair, and `kept_counts` gets their number. Clears `counts` for the
// next call.
//
// Each thread takes one of the next 1,024 candidates. The best 32 that still stand are decided, and their survivors
// knock out the rest of their duplicates at once. So the steps grow with the objects, and not with the candidates.
template <bool TURNED>
__device__ __forceinline__ void suppress(const Params* __restrict__ params, const float* __restrict__ values, int rows,
                                         int classes, int anchors, const u64* __restrict__ keys, unsigned* counts,
                                         Candidate* kept, int kept_stride, int* kept_counts) {
    __shared__ u64 sorted[ROUND];
    __shared__ Rivals<TURNED> rivals;
    __shared__ Item item;

    const size_t pair = blockIdx.y;
    const Predictions<TURNED> predictions{values + pair * rows * anchors, rows, classes, (size_t)anchors};
    keys += pair * classes * anchors, kept += pair * kept_stride;
    const unsigned count = counts[pair], limit = min(count, MAX_CANDIDATES);
    const int max_det = params->max_det, class_mask = params->agnostic ? 0 : -1;
    const float iou = params->iou;
    const auto results = [&] { return params->results + pair * params->result_stride; };
    share_item(item, params, pair);

    int found = 0;
    u64 ceiling = ~0ull;
    for (unsigned done = 0; done < limit && found < max_det; done += ROUND) {
        const int size = min(limit - done, (unsigned)ROUND);
        const u64 floor = done + size == count ? 0 : ranked_key(keys, count, ceiling, size);
        gather_sorted(keys, count, floor, ceiling, size, sorted);
        ceiling = floor;

        for (int start = 0; start < size && found < max_det; start += NMS_THREADS) {
            bool standing = start + threadIdx.x < size;
            const Candidate own = standing ? predictions.candidate(sorted[start + threadIdx.x]) : Candidate{};
            const Outline outline = predictions.outline(own, class_mask);

            for (int first = 0; first < found; first += RIVALS) {
                const int held = min(found - first, RIVALS);
                if (threadIdx.x < held)
                    rivals.set(threadIdx.x, predictions.outline(kept[first + threadIdx.x], class_mask));
                __syncthreads();
                for (int rival = 0; rival < held && standing; rival += 32)
                    standing = outlasts(rivals, rival, ALL_LANES >> max(rival + 32 - held, 0), outline, iou);
                __syncthreads();
            }

            while (found < max_det) {
                const Running place = running_count(standing);
                if (place.total == 0) break;
                const bool is_rival = standing && place.before < 32;
                if (is_rival) rivals.set(place.before, outline);
                __syncthreads();
                const unsigned survivors = survivors_among(rivals, min(place.total, 32u), iou);
                if (is_rival) {
                    const int index = found + __popc(survivors & (1u << place.before) - 1);
                    if (survivors >> place.before & 1 && index < max_det) {
                        kept[index] = own;
                        write_row(results() + 2 + 6 * index, own, item);
                    }
                    standing = false;
                }
                found = min(found + __popc(survivors), max_det);
                if (standing && found < max_det) standing = outlasts(rivals, 0, survivors, outline, iou);
            }
            __syncthreads();
        }
    }
    if (threadIdx.x == 0) {
        results()[0] = kept_counts[pair] = found;
        counts[pair] = 0;  // every thread has passed a barrier since it read the count
    }
}

extern "C" __global__ void __launch_bounds__(NMS_THREADS)
nms(const Params* params, const float* predictions, int rows, int classes, int anchors, const u64* keys,
    unsigned* counts, Candidate* kept, int kept_stride, int* kept_counts) {
    suppress<false>(params, predictions, rows, classes, anchors, keys, counts, kept, kept_stride, kept_counts);
}

extern "C" __global__ void __launch_bounds__(NMS_THREADS)
turned_nms(const Params* params, const float* predictions, int rows, int classes, int anchors, const u64* keys,
           unsigned* counts, Candidate* kept, int kept_stride, int* kept_counts) {
    suppress<true>(params, predictions, rows, classes, anchors, keys, counts, kept, kept_stride, kept_counts);
}
