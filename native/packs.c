/* The loops of packing that NumPy cannot do fast. Each has its oracle in Python. */
#include "native.h"

#include <stdlib.h>
#include <string.h>

#include "vectors.h"

enum { LOW_BITS = 32 }; /* of a number that holds two */

/* `open` has the packs that are not full, in order: each as its room, and then its number. */
static int64_t place_of(const int64_t *open, int64_t count, int64_t key) {
    int64_t low = 0;
    for (; count > 1; count -= count / 2) {
        low += open[low + count / 2 - 1] < key ? count / 2 : 0;
    }
    return low + (count && open[low] < key);
}

/* Sorts items, each a size and then a place, by falling size. Gives the one of the two arrays that has them. */
static int64_t *longest_first(int64_t *items, int64_t *spare, int64_t count, int64_t room) {
    for (int shift = 0; room >> shift; shift += 8) {
        int64_t starts[256] = {0};
        for (int64_t at = 0; at < count; at++) {
            starts[items[at] >> LOW_BITS >> shift & 255]++;
        }
        for (int64_t digit = 0, stop = count; digit < 256; digit++) {
            stop = starts[digit] = stop - starts[digit];
        }
        for (int64_t at = 0; at < count; at++) {
            spare[starts[items[at] >> LOW_BITS >> shift & 255]++] = items[at];
        }
        int64_t *sorted = spare;
        spare = items;
        items = sorted;
    }
    return items;
}

/* Replaces each size by its pack. `work` has room for three times as many numbers. */
static void fit_group(int64_t *sizes, int64_t total, int64_t room, int64_t *work) {
    for (int64_t at = 0; at < total; at++) {
        work[at] = sizes[at] << LOW_BITS | at;
    }
    const int64_t *items = longest_first(work, work + total, total, room);
    int64_t *open = work + 2 * total;
    int64_t count = 0, packs = 0;
    for (int64_t at = 0; at < total; at++) {
        int64_t need = items[at] >> LOW_BITS << LOW_BITS;
        int64_t from = place_of(open, count, need);
        if (from == count) {
            open[count++] = room << LOW_BITS | packs++;
        }
        int64_t key = open[from] - need;
        sizes[(uint32_t)items[at]] = (uint32_t)key;
        if (key >> LOW_BITS) {
            int64_t to = place_of(open, from, key);
            memmove(open + to + 1, open + to, (from - to) * sizeof *open);
            open[to] = key;
        } else {
            memmove(open + from, open + from + 1, (--count - from) * sizeof *open);
        }
    }
}

static int fit_all(int64_t *sizes, const int64_t *groups, Py_ssize_t total, int64_t room, int64_t *work) {
    for (Py_ssize_t at = 0, first = 0; at < total; at++) {
        if (sizes[at] < 1 || sizes[at] > room) {
            return -1;
        }
        if (at + 1 == total || groups[at + 1] != groups[at]) {
            fit_group(sizes + first, at + 1 - first, room, work);
            first = at + 1;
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
    int64_t *work = malloc(3 * sizes.len + 8);
    if (!work) {
        PyErr_NoMemory();
    } else if (groups.len != sizes.len || room > INT32_MAX || sizes.len / 8 > INT32_MAX ||
               fit_all(sizes.buf, groups.buf, sizes.len / 8, room, work)) {
        PyErr_SetString(PyExc_ValueError, "Each size needs a group, and must fit in a pack.");
    }
    free(work);
    PyBuffer_Release(&sizes);
    PyBuffer_Release(&groups);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

VECTORISED static int number_all(const int64_t *runs, Py_ssize_t count, int32_t *segments, int32_t *positions,
                                 int64_t size) {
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

/* One pack. Its ids are read once, where NumPy would pass over them five times. */
VECTORISED static void shift_pack(const int32_t *restrict segments, const int32_t *restrict positions, Py_ssize_t count,
                                  int32_t *restrict own_segments, int64_t *restrict own_positions,
                                  uint8_t *restrict goes_on) {
    for (Py_ssize_t at = 0; at < count; at++) {
        own_segments[at] = segments[at];
        own_positions[at] = positions[at];
        goes_on[at] = (segments[at + 1] == segments[at]) & (segments[at] > 0);
    }
}

PyObject *shift_pieces(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_ssize_t width;
    Py_buffer segments, positions, own_segments, own_positions, goes_on;
    if (!PyArg_ParseTuple(arguments, "ny*y*w*w*w*", &width, &segments, &positions, &own_segments, &own_positions,
                          &goes_on)) {
        return NULL;
    }
    Py_ssize_t packs = width > 1 ? segments.len / 4 / width : 0;
    Py_ssize_t count = width > 1 ? width - 1 : 0;
    if (segments.len != packs * width * 4 || positions.len != segments.len || goes_on.len != packs * count ||
        own_segments.len != 4 * goes_on.len || own_positions.len != 8 * goes_on.len) {
        PyErr_SetString(PyExc_ValueError, "Each result needs one entry less than its pack has.");
        packs = 0;
    }
    for (Py_ssize_t at = 0; at < packs; at++) {
        shift_pack((const int32_t *)segments.buf + at * width, (const int32_t *)positions.buf + at * width, count,
                   (int32_t *)own_segments.buf + at * count, (int64_t *)own_positions.buf + at * count,
                   (uint8_t *)goes_on.buf + at * count);
    }
    PyBuffer_Release(&segments);
    PyBuffer_Release(&positions);
    PyBuffer_Release(&own_segments);
    PyBuffer_Release(&own_positions);
    PyBuffer_Release(&goes_on);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
