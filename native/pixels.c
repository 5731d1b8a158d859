/* Flips, colour jitter and floats, for RGB frames. NumPy is slow along an axis of three values. */
#include "native.h"

#include "pictures.h"

enum { BRIGHTNESS, CONTRAST, SATURATION, HUE, MOST_STEPS };
enum { FRACTION = 12, HALF = 1 << (FRACTION - 1), MOST_AMOUNT = 256 << FRACTION };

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

/* Two pixels at a time. */
VECTORISED static void mirror_row(uint8_t *restrict result, const uint8_t *restrict row, size_t width) {
    size_t x = 0;
    for (; x + 3 <= width; x += 2) { /* each word has two bytes more, which the next overwrites */
        uint64_t word;
        memcpy(&word, row + 3 * (width - x) - 8, 8);
        word = word >> 40 | (word >> 16 & 0xFFFFFF) << 24;
        memcpy(result + 3 * x, &word, 8);
    }
    for (; x < width; x++) {
        memcpy(result + 3 * x, row + 3 * (width - 1 - x), 3);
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

INLINED int32_t grey(int32_t red, int32_t green, int32_t blue) {
    return (19595 * red + 38470 * green + 7471 * blue + (1 << 15)) >> 16;
}

/* `value`, with its distance from `anchor` scaled by the amount. */
INLINED uint8_t stretched(int32_t value, int32_t anchor, int32_t amount) {
    return clamped(anchor + (((value - anchor) * amount + HALF) >> FRACTION), 0, 255);
}

/* One channel at this angle, of which a whole turn is six times the chroma. */
INLINED uint8_t channel_at(int16_t angle, int16_t most, int16_t chroma) {
    int16_t turn = 6 * chroma;
    angle -= angle >= turn ? turn : 0;
    int16_t fall = 4 * chroma - angle;
    fall = angle < fall ? angle : fall;
    fall = fall < 0 ? 0 : fall;
    return most - (fall > chroma ? chroma : fall);
}

INLINED void turn_hue(uint8_t *restrict reds, uint8_t *restrict greens, uint8_t *restrict blues, size_t count,
                      int32_t amount) {
    for (size_t at = 0; at < count; at++) {
        int16_t red = reds[at];
        int16_t green = greens[at];
        int16_t blue = blues[at];
        int16_t most = red > green ? red : green;
        int16_t least = red < green ? red : green;
        most = blue > most ? blue : most;
        least = blue < least ? blue : least;
        int16_t chroma = most - least;
        int16_t turn = 6 * chroma;
        int16_t angle = 4 * chroma + red - green;
        angle = most == green ? (int16_t)(2 * chroma + blue - red) : angle;
        angle = most == red ? (int16_t)(green - blue) : angle;
        angle += (turn * amount + HALF) >> FRACTION;
        angle += angle < 0 ? turn : 0;
        angle -= angle >= turn ? turn : 0;
        reds[at] = channel_at(angle + 5 * chroma, most, chroma);
        greens[at] = channel_at(angle + 3 * chroma, most, chroma);
        blues[at] = channel_at(angle + chroma, most, chroma);
    }
}

INLINED void take_step(uint8_t *restrict reds, uint8_t *restrict greens, uint8_t *restrict blues, size_t count,
                       Step step) {
    int32_t amount = step.amount;
    if (step.kind == HUE) {
        turn_hue(reds, greens, blues, count, amount & ((1 << FRACTION) - 1));
        return;
    }
    if (step.kind == SATURATION) {
        for (size_t at = 0; at < count; at++) {
            int32_t anchor = grey(reds[at], greens[at], blues[at]);
            reds[at] = stretched(reds[at], anchor, amount);
            greens[at] = stretched(greens[at], anchor, amount);
            blues[at] = stretched(blues[at], anchor, amount);
        }
        return;
    }
    uint64_t total = 0;
    for (size_t at = 0; step.kind == CONTRAST && at < count; at++) {
        total += grey(reds[at], greens[at], blues[at]);
    }
    int32_t anchor = (total + count / 2) / count;
    for (size_t at = 0; at < count; at++) {
        reds[at] = stretched(reds[at], anchor, amount);
        greens[at] = stretched(greens[at], anchor, amount);
        blues[at] = stretched(blues[at], anchor, amount);
    }
}

VECTORISED static void jitter_frame(uint8_t *restrict result, const uint8_t *restrict frame, uint8_t *restrict planes,
                                    size_t count, const Step *steps, int step_count) {
    for (size_t at = 0; at < count; at++) {
        for (int channel = 0; channel < 3; channel++) {
            planes[channel * count + at] = frame[3 * at + channel];
        }
    }
    for (int at = 0; at < step_count; at++) {
        take_step(planes, planes + count, planes + 2 * count, count, steps[at]);
    }
    for (size_t at = 0; at < count; at++) {
        for (int channel = 0; channel < 3; channel++) {
            result[3 * at + channel] = planes[channel * count + at];
        }
    }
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
    uint8_t *planes = fit && frames.len ? malloc(3 * pixels) : NULL;
    bool lacks_memory = fit && frames.len && !planes;
    Py_BEGIN_ALLOW_THREADS;
    for (Py_ssize_t at = 0; planes && at < frames.len; at += 3 * pixels) {
        jitter_frame((uint8_t *)result.buf + at, (uint8_t *)frames.buf + at, planes, pixels, steps, count);
    }
    Py_END_ALLOW_THREADS;
    free(planes);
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
