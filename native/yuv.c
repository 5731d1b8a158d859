/* `h264.to_rgb_in_python`. FFmpeg's quick way is slower, darkens by half a level, and differs between processors. */
#include "native.h"

#include "vectors.h"

enum { RUN = 1024, MOST_SIDE = 1 << 16 };

/* A byte times a factor in 8,192ths, in 32nds. All sums fit 16 bits, so a vector holds many. */
static inline int16_t times(uint8_t value, uint16_t factor) {
    return (uint32_t)(uint16_t)(value << 8) * factor >> 16;
}

static inline uint8_t clipped(int16_t sum) {
    int16_t value = sum >> 5;
    value = value < 0 ? 0 : value;
    return value > 255 ? 255 : value;
}

VECTORISED static void convert(uint8_t *restrict rgb, const uint8_t *restrict luma, const uint8_t *restrict blue,
                               const uint8_t *restrict red, Py_ssize_t count, int halved) {
    uint8_t blues[RUN], reds[RUN];
    if (halved) {
        for (Py_ssize_t at = 0; at < (count + 1) / 2; at++) {
            blues[2 * at] = blues[2 * at + 1] = blue[at];
            reds[2 * at] = reds[2 * at + 1] = red[at];
        }
        blue = blues;
        red = reds;
    }
    for (Py_ssize_t at = 0; at < count; at++) {
        int16_t light = times(luma[at], 9539);
        rgb[3 * at] = clipped(light + times(red[at], 13075) - 7117);
        rgb[3 * at + 1] = clipped(light - times(blue[at], 3209) - times(red[at], 6660) + 4354);
        rgb[3 * at + 2] = clipped(light + times(blue[at], 16525) - 8842);
    }
}

/* Whether a plane has `rows` lines of `columns` bytes, which start `stride` apart. */
static int holds(const Py_buffer *plane, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns) {
    return columns <= stride && stride <= 2 * MOST_SIDE && (rows - 1) * stride + columns <= plane->len;
}

PyObject *to_rgb(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer rgb, luma, blue, red;
    Py_ssize_t height, width, luma_stride, chroma_stride;
    int halved;
    if (!PyArg_ParseTuple(arguments, "w*y*y*y*nnnnp", &rgb, &luma, &blue, &red, &height, &width, &luma_stride,
                          &chroma_stride, &halved)) {
        return NULL;
    }
    int fits = 0 < height && height <= MOST_SIDE && 0 < width && width <= MOST_SIDE && rgb.len == height * width * 3 &&
               holds(&luma, luma_stride, height, width) &&
               holds(&blue, chroma_stride, (height + halved) >> halved, (width + halved) >> halved) &&
               holds(&red, chroma_stride, (height + halved) >> halved, (width + halved) >> halved);
    if (fits) {
        Py_BEGIN_ALLOW_THREADS;
        for (Py_ssize_t row = 0; row < height; row++) {
            for (Py_ssize_t first = 0; first < width; first += RUN) {
                Py_ssize_t chroma = (row >> halved) * chroma_stride + (first >> halved);
                convert((uint8_t *)rgb.buf + (row * width + first) * 3, (uint8_t *)luma.buf + row * luma_stride + first,
                        (uint8_t *)blue.buf + chroma, (uint8_t *)red.buf + chroma,
                        width - first < RUN ? width - first : RUN, halved);
            }
        }
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&rgb);
    PyBuffer_Release(&luma);
    PyBuffer_Release(&blue);
    PyBuffer_Release(&red);
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "The planes do not hold a picture of this size.");
        return NULL;
    }
    Py_RETURN_NONE;
}
