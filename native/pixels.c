/* Flips, colour jitter and floats, for RGB frames. NumPy is slow along an axis of three values. */
#include "native.h"

#include "pictures.h"

enum { BRIGHTNESS, CONTRAST, SATURATION, HUE, MOST_STEPS };
enum { RUN = 1024, FRACTION = 12, HALF = 1 << (FRACTION - 1), MOST_AMOUNT = 256 << FRACTION };

typedef struct {
    int64_t kind, amount;
} Step;

/* Releases both. The result is None if they `fit`, and else an error. */
static PyObject *finished(Py_buffer *result, Py_buffer *frames, bool fit) {
    PyBuffer_Release(result);
    PyBuffer_Release(frames);
    if (!fit) {
        PyErr_SetString(PyExc_ValueError, "The arrays do not hold whole frames of this size.");
        return NULL;
    }
    Py_RETURN_NONE;
}

static bool holds_runs(const Py_buffer *frames, Py_ssize_t pixels) {
    return pixels > 0 && frames->len % 3 == 0 && frames->len / 3 % pixels == 0;
}

VECTORISED static void mirror_row(uint8_t *restrict result, const uint8_t *restrict row, size_t width) {
    Pixel forwards[RUN], backwards[RUN];
    for (size_t done = 0; done < width; done += RUN) {
        size_t count = width - done < RUN ? width - done : RUN;
        unpack(forwards, row + 3 * (width - done - count), count);
        for (size_t x = 0; x < count; x++) {
            backwards[x] = forwards[count - 1 - x];
        }
        pack(result + 3 * done, backwards, count);
    }
}

PyObject *mirror(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer result, frames;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "w*y*n", &result, &frames, &width)) {
        return NULL;
    }
    bool fit = holds_runs(&frames, width) && result.len == frames.len;
    Py_BEGIN_ALLOW_THREADS;
    for (Py_ssize_t at = 0; fit && at < frames.len; at += 3 * width) {
        mirror_row((uint8_t *)result.buf + at, (uint8_t *)frames.buf + at, width);
    }
    Py_END_ALLOW_THREADS;
    return finished(&result, &frames, fit);
}

INLINED int32_t grey(Pixel pixel) {
    return (19595 * (pixel & 255) + 38470 * (pixel >> 8 & 255) + 7471 * (pixel >> 16) + (1 << 15)) >> 16;
}

/* With each channel's distance from `anchor` scaled by the amount. */
INLINED Pixel stretched(Pixel pixel, int32_t anchor, int32_t amount) {
    Pixel result = 0;
    for (int shift = 0; shift < 24; shift += 8) {
        int32_t distance = (int32_t)(pixel >> shift & 255) - anchor;
        result |= clamped(anchor + ((distance * amount + HALF) >> FRACTION), 0, 255) << shift;
    }
    return result;
}

INLINED int32_t larger(int32_t one, int32_t other) {
    return one > other ? one : other;
}

INLINED int32_t smaller(int32_t one, int32_t other) {
    return one < other ? one : other;
}

/* One channel at this angle, of which a whole turn is six times the chroma. */
INLINED Pixel channel_at(int32_t angle, int32_t most, int32_t chroma) {
    angle -= angle >= 6 * chroma ? 6 * chroma : 0;
    return most - clamped(smaller(angle, 4 * chroma - angle), 0, chroma);
}

INLINED Pixel turned_in_hue(Pixel pixel, int32_t amount) {
    int32_t red = pixel & 255;
    int32_t green = pixel >> 8 & 255;
    int32_t blue = pixel >> 16;
    int32_t most = larger(larger(red, green), blue);
    int32_t chroma = most - smaller(smaller(red, green), blue);
    int32_t turn = 6 * chroma;
    int32_t angle = 4 * chroma + red - green;
    angle = most == green ? 2 * chroma + blue - red : angle;
    angle = most == red ? green - blue : angle;
    angle += (turn * amount + HALF) >> FRACTION;
    angle += angle < 0 ? turn : 0;
    angle -= angle >= turn ? turn : 0;
    return channel_at(angle + 5 * chroma, most, chroma) | channel_at(angle + 3 * chroma, most, chroma) << 8 |
           channel_at(angle + chroma, most, chroma) << 16;
}

INLINED void take_step(Pixel *pixels, size_t count, Step step) {
    int32_t amount = step.amount;
    if (step.kind == HUE) {
        for (size_t at = 0; at < count; at++) {
            pixels[at] = turned_in_hue(pixels[at], amount & ((1 << FRACTION) - 1));
        }
    } else if (step.kind == SATURATION) {
        for (size_t at = 0; at < count; at++) {
            pixels[at] = stretched(pixels[at], grey(pixels[at]), amount);
        }
    } else {
        uint64_t total = 0;
        for (size_t at = 0; step.kind == CONTRAST && at < count; at++) {
            total += (uint32_t)grey(pixels[at]);
        }
        int32_t anchor = (total + count / 2) / count;
        for (size_t at = 0; at < count; at++) {
            pixels[at] = stretched(pixels[at], anchor, amount);
        }
    }
}

VECTORISED static void jitter_frame(uint8_t *result, const uint8_t *frame, Pixel *pixels, size_t count,
                                    const Step *steps, int step_count) {
    unpack(pixels, frame, count);
    for (int at = 0; at < step_count; at++) {
        take_step(pixels, count, steps[at]);
    }
    pack(result, pixels, count);
}

PyObject *jitter(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer result, frames;
    Py_ssize_t pixels, size;
    const char *given;
    if (!PyArg_ParseTuple(arguments, "w*y*ny#", &result, &frames, &pixels, &given, &size)) {
        return NULL;
    }
    Step steps[MOST_STEPS];
    bool fit = holds_runs(&frames, pixels) && result.len == frames.len && (size_t)size <= sizeof steps;
    int count = fit ? size / sizeof(Step) : 0;
    memcpy(steps, given, count * sizeof(Step));
    for (int at = 0; at < count; at++) {
        fit = fit && -MOST_AMOUNT <= steps[at].amount && steps[at].amount <= MOST_AMOUNT;
    }
    Pixel *scratch = fit && frames.len ? malloc(pixels * sizeof(Pixel)) : NULL;
    bool lacks_memory = fit && frames.len && !scratch;
    Py_BEGIN_ALLOW_THREADS;
    for (Py_ssize_t at = 0; scratch && at < frames.len; at += 3 * pixels) {
        jitter_frame((uint8_t *)result.buf + at, (uint8_t *)frames.buf + at, scratch, pixels, steps, count);
    }
    Py_END_ALLOW_THREADS;
    free(scratch);
    PyObject *none = finished(&result, &frames, fit);
    if (lacks_memory) {
        Py_DECREF(none);
        return PyErr_NoMemory();
    }
    return none;
}

typedef struct {
    float scales[3], offsets[3];
} Scaling;

VECTORISED static void scale_frame(float *restrict result, const uint8_t *restrict frame, size_t count, Scaling by) {
#pragma GCC ivdep
    for (size_t at = 0; at < count; at++) {
        for (int channel = 0; channel < 3; channel++) {
            result[channel * count + at] = frame[3 * at + channel] * by.scales[channel] + by.offsets[channel];
        }
    }
}

PyObject *to_floats(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer result, frames;
    Py_ssize_t pixels;
    Scaling by;
    if (!PyArg_ParseTuple(arguments, "w*y*n(fff)(fff)", &result, &frames, &pixels, &by.scales[0], &by.scales[1],
                          &by.scales[2], &by.offsets[0], &by.offsets[1], &by.offsets[2])) {
        return NULL;
    }
    bool fit = holds_runs(&frames, pixels) && result.len == frames.len * (Py_ssize_t)sizeof(float);
    Py_BEGIN_ALLOW_THREADS;
    for (Py_ssize_t at = 0; fit && at < frames.len; at += 3 * pixels) {
        scale_frame((float *)result.buf + at, (uint8_t *)frames.buf + at, pixels, by);
    }
    Py_END_ALLOW_THREADS;
    return finished(&result, &frames, fit);
}

VECTORISED static void divide_values(float *restrict result, const uint8_t *restrict values, size_t count) {
    for (size_t at = 0; at < count; at++) {
        result[at] = values[at] / 255.0f; /* a product with the reciprocal would round otherwise */
    }
}

PyObject *over_white(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer result, values;
    if (!PyArg_ParseTuple(arguments, "w*y*", &result, &values)) {
        return NULL;
    }
    bool fit = result.len == values.len * (Py_ssize_t)sizeof(float);
    Py_BEGIN_ALLOW_THREADS;
    divide_values(result.buf, values.buf, fit ? values.len : 0);
    Py_END_ALLOW_THREADS;
    return finished(&result, &values, fit);
}
