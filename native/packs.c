/* The two loops of packing that NumPy cannot do fast. Each has its oracle in Python. */
#include "native.h"

#include <stdlib.h>
#include <string.h>

enum { PACK_BITS = 32 };

/* `open` has the packs that are not full, in order: each as its room, and then its number. */
static int64_t place_of(const int64_t *open, int64_t count, int64_t key) {
    int64_t low = 0;
    for (; count > 1; count -= count / 2) {
        low += open[low + count / 2 - 1] < key ? count / 2 : 0;
    }
    return low + (count && open[low] < key);
}

static int fit_all(int64_t *sizes, const int64_t *groups, Py_ssize_t total, int64_t room, int64_t *open) {
    int64_t count = 0, packs = 0;
    for (Py_ssize_t at = 0; at < total; at++) {
        if (sizes[at] < 1 || sizes[at] > room) {
            return -1;
        }
        if (at && groups[at] != groups[at - 1]) {
            count = packs = 0;
        }
        int64_t need = sizes[at] << PACK_BITS;
        int64_t from = place_of(open, count, need);
        if (from == count) {
            open[count++] = room << PACK_BITS | packs++;
        }
        int64_t key = open[from] - need;
        sizes[at] = (uint32_t)key;
        if (key >> PACK_BITS) {
            int64_t to = place_of(open, from, key);
            memmove(open + to + 1, open + to, (from - to) * sizeof *open);
            open[to] = key;
        } else {
            memmove(open + from, open + from + 1, (--count - from) * sizeof *open);
        }
    }
    return 0;
}

PyObject *best_fit(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer sizes, groups;
    long long room;
    if (!PyArg_ParseTuple(arguments, "w*y*L", &sizes, &groups, &room)) {
        return NULL;
    }
    int64_t *open = malloc(sizes.len + 8);
    if (!open) {
        PyErr_NoMemory();
    } else if (groups.len != sizes.len || room > INT32_MAX || sizes.len / 8 > INT32_MAX ||
               fit_all(sizes.buf, groups.buf, sizes.len / 8, room, open)) {
        PyErr_SetString(PyExc_ValueError, "Each size needs a group, and must fit in a pack.");
    }
    free(open);
    PyBuffer_Release(&sizes);
    PyBuffer_Release(&groups);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static int number_all(const int64_t *runs, Py_ssize_t count, int32_t *segments, int32_t *positions, int64_t size) {
    int64_t done = 0;
    for (; count--; runs += 4) {
        int64_t place = runs[0], rows = runs[1], segment = runs[2], position = runs[3];
        if (place < done || rows < 0 || rows > size - place || position < 0 || position > INT32_MAX - rows) {
            return -1;
        }
        memset(segments + done, 0, (place - done) * sizeof *segments);
        memset(positions + done, 0, (place - done) * sizeof *positions);
        for (int32_t row = 0; row < (int32_t)rows; row++) {
            segments[place + row] = segment;
        }
        for (int32_t row = 0; row < (int32_t)rows; row++) {
            positions[place + row] = (int32_t)position + row;
        }
        done = place + rows;
    }
    memset(segments + done, 0, (size - done) * sizeof *segments);
    memset(positions + done, 0, (size - done) * sizeof *positions);
    return 0;
}

PyObject *number_rows(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer runs, segments, positions;
    if (!PyArg_ParseTuple(arguments, "y*w*w*", &runs, &segments, &positions)) {
        return NULL;
    }
    if (positions.len != segments.len ||
        number_all(runs.buf, runs.len / 32, segments.buf, positions.buf, segments.len / 4)) {
        PyErr_SetString(PyExc_ValueError, "The runs must be in order, and inside both arrays.");
    }
    PyBuffer_Release(&runs);
    PyBuffer_Release(&segments);
    PyBuffer_Release(&positions);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
