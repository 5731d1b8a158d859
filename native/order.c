/* The arithmetic of readers/order/order.py, which has its oracles. In NumPy it outweighs the reads of small records. */
#include "native.h"

#include <math.h>

enum { ROUNDS = 6, SMALLEST_SIDE = 4, TOGETHER = 8, GROUP_BLOCKS = 4, KEPT_GROUPS = 256 };
enum { SHORT_BLOCK, BLOCKS, GROUP }; /* what a seed is hashed with */

static const int64_t LARGEST = (int64_t)1 << 60; /* so that no sum overflows */

static uint64_t scramble(uint64_t word) {
    word += 0x9E3779B97F4A7C15;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

/* That of `range(size)` which the seed picks. It walks a square of this side. */
typedef struct {
    uint64_t size, side, seed;
} Permutation;

static Permutation permutation(int64_t size, uint64_t seed) {
    double root = sqrt(size);
    int64_t side = (int64_t)root + ((int64_t)root < root);
    return (Permutation){size, side < SMALLEST_SIDE ? SMALLEST_SIDE : side, seed};
}

/* One pass of the Feistel network over a few values. Each is a long chain of multiplications, so they take turns. */
static inline void feistel(uint64_t *values, const Permutation *own, int count) {
    uint64_t left[TOGETHER], right[TOGETHER];
    for (int at = 0; at < count; at++) {
        left[at] = values[at] / own[at].side;
        right[at] = values[at] % own[at].side;
    }
    for (uint64_t round = 0; round < ROUNDS; round++) {
        for (int at = 0; at < count; at++) {
            uint64_t side = own[at].side;
            uint64_t mixed = left[at] + ((scramble(own[at].seed ^ (right[at] + (round << 32))) >> 32) * side >> 32);
            left[at] = right[at];
            right[at] = mixed < side ? mixed : mixed - side;
        }
    }
    for (int at = 0; at < count; at++) {
        values[at] = left[at] * own[at].side + right[at];
    }
}

/* Up to TOGETHER values, each below the size of its permutation. */
static void permute_few(uint64_t *values, const Permutation *own, int count) {
    feistel(values, own, count);
    for (int at = 0; at < count; at++) {
        while (values[at] >= own[at].size) {
            feistel(values + at, own + at, 1);
        }
    }
}

static int permute_all(uint64_t *values, const uint64_t *sizes, const uint64_t *seeds, Py_ssize_t total) {
    for (Py_ssize_t first = 0; first < total; first += TOGETHER) {
        Permutation own[TOGETHER];
        int count = 0;
        for (Py_ssize_t at = first; at < total && count < TOGETHER; at++) {
            if (values[at] >= sizes[at] || sizes[at] >> 62) { /* it might never come back inside */
                return -1;
            }
            own[count++] = permutation(sizes[at], seeds[at]);
        }
        permute_few(values + first, own, count);
    }
    return 0;
}

PyObject *permute(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer values, sizes, seeds;
    if (!PyArg_ParseTuple(arguments, "w*y*y*", &values, &sizes, &seeds)) {
        return NULL;
    }
    int fails = sizes.len != values.len || seeds.len != values.len ||
                permute_all(values.buf, sizes.buf, seeds.buf, values.len / 8);
    PyBuffer_Release(&values);
    PyBuffer_Release(&sizes);
    PyBuffer_Release(&seeds);
    if (fails) {
        PyErr_SetString(PyExc_ValueError, "Each value needs a seed, and a size that is larger.");
        return NULL;
    }
    Py_RETURN_NONE;
}

typedef struct {
    int64_t length, block, lanes;
} Order;

/* The spots that a lane shuffles together. It stays in them for many turns. */
typedef struct {
    uint64_t seed; /* the epoch's */
    int64_t lane;
    int64_t turn; /* the lane's first in this group */
    Permutation within;
    int64_t edges[GROUP_BLOCKS + 1]; /* where the lane's spots of each slot start, and the last ones end */
    int64_t shifts[GROUP_BLOCKS];    /* from a slot's spots to its examples */
} Group;

static Group group_of(Order order, uint64_t seed, int64_t lane, int64_t turn) {
    uint64_t root = scramble(seed);
    int64_t full = (order.length - 1) / order.block;
    int64_t lack = (full + 1) * order.block - order.length;
    int64_t short_slot = scramble(root ^ SHORT_BLOCK) % (full + 1);
    int64_t share = order.length / order.lanes;
    int64_t longer = order.length % order.lanes;
    int64_t lane_start = lane * share + (lane < longer ? lane : longer);
    int64_t lane_stop = lane_start + share + (lane < longer);
    int64_t spot = lane_start + turn;
    int64_t slot = (spot + lack * (spot >= (short_slot + 1) * order.block - lack)) / order.block;
    slot -= slot % GROUP_BLOCKS;

    Group group = {.seed = seed, .lane = lane};
    Permutation blocks = permutation(full, scramble(root ^ BLOCKS));
    for (int at = 0; at <= GROUP_BLOCKS; at++, slot++) {
        int64_t start = slot * order.block - lack * (slot > short_slot);
        group.edges[at] = start < lane_start ? lane_start : start < lane_stop ? start : lane_stop;
        if (at < GROUP_BLOCKS && slot <= full) {
            uint64_t block = slot == short_slot ? full : slot - (slot > short_slot);
            permute_few(&block, &blocks, slot != short_slot);
            group.shifts[at] = (int64_t)block * order.block - start;
        }
    }
    int64_t first = group.edges[0];
    group.turn = first - lane_start;
    group.within = permutation(group.edges[GROUP_BLOCKS] - first, scramble(scramble(root ^ GROUP) ^ first));
    return group;
}

/* `placed` has `total` examples, then the start of each one's segment, and then its end. */
static int shuffle_all(Order order, Py_buffer *seeds, const int64_t *positions, int64_t total, int64_t *placed) {
    Group kept[KEPT_GROUPS];
    for (int at = 0; at < KEPT_GROUPS; at++) {
        kept[at].lane = -1;
    }
    for (int64_t first = 0; first < total; first += TOGETHER) {
        Group groups[TOGETHER];
        Permutation own[TOGETHER];
        uint64_t spots[TOGETHER];
        int count = total - first < TOGETHER ? total - first : TOGETHER;
        for (int at = 0; at < count; at++) {
            int64_t position = positions[first + at];
            if (position < 0 || position >= order.length) {
                return -1;
            }
            uint64_t seed = ((const uint64_t *)seeds->buf)[seeds->len > 8 ? first + at : 0];
            int64_t lane = position % order.lanes;
            int64_t turn = position / order.lanes;
            Group *group = kept + lane % KEPT_GROUPS;
            if (group->lane != lane || group->seed != seed || (uint64_t)(turn - group->turn) >= group->within.size) {
                *group = group_of(order, seed, lane, turn);
            }
            groups[at] = *group;
            own[at] = group->within;
            spots[at] = turn - group->turn;
        }
        permute_few(spots, own, count);
        for (int at = 0; at < count; at++) {
            const int64_t *edges = groups[at].edges;
            int64_t spot = edges[0] + spots[at];
            int slot = 0;
            for (int later = 1; later < GROUP_BLOCKS; later++) {
                slot += spot >= edges[later];
            }
            int64_t shift = groups[at].shifts[slot];
            placed[first + at] = spot + shift;
            placed[total + first + at] = edges[slot] + shift;
            placed[2 * total + first + at] = edges[slot + 1] + shift;
        }
    }
    return 0;
}

PyObject *shuffle(PyObject *module, PyObject *arguments) {
    (void)module;
    long long length, block, lanes;
    Py_buffer seeds, positions, placed;
    if (!PyArg_ParseTuple(arguments, "LLLy*y*w*", &length, &block, &lanes, &seeds, &positions, &placed)) {
        return NULL;
    }
    Order order = {length, block < length ? block : length, lanes};
    int fails = length > LARGEST || block < 1 || lanes < 1 || placed.len != 3 * positions.len ||
                (seeds.len != 8 && seeds.len != positions.len) ||
                shuffle_all(order, &seeds, positions.buf, positions.len / 8, placed.buf);
    PyBuffer_Release(&seeds);
    PyBuffer_Release(&positions);
    PyBuffer_Release(&placed);
    if (fails) {
        PyErr_SetString(PyExc_ValueError, "Each position needs a seed, and must lie in the epoch.");
        return NULL;
    }
    Py_RETURN_NONE;
}
