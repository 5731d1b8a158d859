/* `order.permute_in_python`, which takes a quarter of the time of a stream of small records. */
#include "native.h"

#include <math.h>

enum { ROUNDS = 6, SMALLEST_SIDE = 4, TOGETHER = 8 };

static uint64_t scramble(uint64_t word) {
    word += 0x9E3779B97F4A7C15;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

/* One pass of the Feistel network over a few values. Each is a long chain of multiplications, so they take turns. */
static void feistel(uint64_t *values, const uint64_t *sides, const uint64_t *seeds, int count) {
    uint64_t left[TOGETHER], right[TOGETHER];
    for (int at = 0; at < count; at++) {
        left[at] = values[at] / sides[at];
        right[at] = values[at] % sides[at];
    }
    for (uint64_t round = 0; round < ROUNDS; round++) {
        for (int at = 0; at < count; at++) {
            uint64_t mixed = left[at] + ((scramble(seeds[at] ^ (right[at] + (round << 32))) >> 32) * sides[at] >> 32);
            left[at] = right[at];
            right[at] = mixed < sides[at] ? mixed : mixed - sides[at];
        }
    }
    for (int at = 0; at < count; at++) {
        values[at] = left[at] * sides[at] + right[at];
    }
}

static int permute_all(uint64_t *values, const uint64_t *sizes, const uint64_t *seeds, Py_ssize_t total) {
    for (Py_ssize_t at = 0; at < total; at++) {
        if (values[at] >= sizes[at] || sizes[at] >> 62) { /* it might never come back inside */
            return -1;
        }
    }
    for (Py_ssize_t first = 0; first < total; first += TOGETHER) {
        int count = total - first < TOGETHER ? total - first : TOGETHER;
        uint64_t sides[TOGETHER];
        for (int at = 0; at < count; at++) {
            double root = sqrt((int64_t)sizes[first + at]);
            int64_t side = (int64_t)root + ((int64_t)root < root);
            sides[at] = side < SMALLEST_SIDE ? SMALLEST_SIDE : side;
        }
        feistel(values + first, sides, seeds + first, count);
        for (int at = 0; at < count; at++) {
            while (values[first + at] >= sizes[first + at]) {
                feistel(values + first + at, sides + at, seeds + first + at, 1);
            }
        }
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
