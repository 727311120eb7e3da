// Sort, greedy non-maximum suppression, and boxes back to the camera's pixels. One block serves a pair.
// The twin is runtime/nms.py. Both compute in float32 without fused multiply-add, so they agree bit for bit.

constexpr int NMS_THREADS = 1024;
constexpr int ROUND = 4096;  // the keys that are sorted at a time, in shared memory
constexpr int RIVALS = 256;  // the boxes that are held in shared memory at a time
constexpr unsigned MAX_CANDIDATES = 30000;

struct alignas(16) Box { float x1, y1, x2, y2; };

struct Candidate {
    Box box;
    float score;
    int class_id, anchor;
};

struct Rivals {
    Box boxes[RIVALS];
    int classes[RIVALS];  // all 0 if classes do not matter
};

__device__ __forceinline__ Candidate candidate_of(u64 key, const float* predictions, int classes, size_t anchors) {
    const unsigned index = ~(unsigned)key;
    const int anchor = index / classes;
    const float* column = predictions + anchor;
    const float x = column[0], y = column[anchors], across = column[2 * anchors] * 0.5f,
                down = column[3 * anchors] * 0.5f;
    return {{x - across, y - down, x + across, y + down}, __uint_as_float(key >> 32), (int)(index % classes), anchor};
}

__device__ __forceinline__ bool suppresses(const Rivals& rivals, int index, const Box& b, int class_id, float iou) {
    const Box a = rivals.boxes[index];
    const float width = fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), height = fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1);
    if (!(width > 0.f && height > 0.f && rivals.classes[index] == class_id)) return false;
    const float overlap = width * height;
    return overlap / ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - overlap) > iou;
}

// Whether a box outlasts those of the 32 rivals from `first` on whose bits are set.
__device__ __forceinline__ bool outlasts(const Rivals& rivals, int first, unsigned bits, const Box& b, int class_id,
                                         float iou) {
    unsigned touching = 0;  // few are, which four comparisons show
#pragma unroll
    for (int bit = 0; bit < 32; ++bit) {
        const Box a = rivals.boxes[first + bit];
        if ((a.x1 < b.x2) & (b.x1 < a.x2) & (a.y1 < b.y2) & (b.y1 < a.y2)) touching |= 1u << bit;
    }
    for (touching &= bits; touching; touching &= touching - 1)
        if (suppresses(rivals, first + __ffs(touching) - 1, b, class_id, iou)) return false;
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
__device__ unsigned survivors_among(const Rivals& rivals, int count, float iou) {
    __shared__ unsigned suppressors[32];  // of each rival, as bits
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    if (warp < count) {
        const bool beats = lane < warp && suppresses(rivals, lane, rivals.boxes[warp], rivals.classes[warp], iou);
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
extern "C" __global__ void __launch_bounds__(NMS_THREADS)
nms(const Params* __restrict__ params, const float* __restrict__ predictions, int rows, int classes, int anchors,
    const u64* __restrict__ keys, unsigned* counts, Candidate* kept, int kept_stride, int* kept_counts) {
    __shared__ u64 sorted[ROUND];
    __shared__ Rivals rivals;
    __shared__ Item item;

    const size_t pair = blockIdx.y;
    predictions += pair * rows * anchors, keys += pair * classes * anchors, kept += pair * kept_stride;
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
            const Candidate own =
                standing ? candidate_of(sorted[start + threadIdx.x], predictions, classes, anchors) : Candidate{};
            const int own_class = own.class_id & class_mask;

            for (int first = 0; first < found; first += RIVALS) {
                const int held = min(found - first, RIVALS);
                if (threadIdx.x < held) {
                    rivals.boxes[threadIdx.x] = kept[first + threadIdx.x].box;
                    rivals.classes[threadIdx.x] = kept[first + threadIdx.x].class_id & class_mask;
                }
                __syncthreads();
                for (int rival = 0; rival < held && standing; rival += 32)
                    standing = outlasts(rivals, rival, ALL_LANES >> max(rival + 32 - held, 0), own.box, own_class, iou);
                __syncthreads();
            }

            while (found < max_det) {
                const Running place = running_count(standing);
                if (place.total == 0) break;
                const bool is_rival = standing && place.before < 32;
                if (is_rival) rivals.boxes[place.before] = own.box, rivals.classes[place.before] = own_class;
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
                if (standing && found < max_det) standing = outlasts(rivals, 0, survivors, own.box, own_class, iou);
            }
            __syncthreads();
        }
    }
    if (threadIdx.x == 0) {
        results()[0] = kept_counts[pair] = found;
        counts[pair] = 0;  // every thread has passed a barrier since it read the count
    }
}
