/* An antialiased crop and resize. It gives the very bytes of `pixels.resize_in_pillow`.

Both passes blend LANES pixels that lie side by side. For the horizontal one, LANES rows are transposed first. */
#include "native.h"

#include "pictures.h"

enum { PRECISION = 22, MOST_SIDE = 1 << 28 };

/* For each pixel of the result: the first of the source's that it blends, how many, and `room` weights. */
typedef struct {
    int *firsts, *counts;
    uint32_t *weights;
    size_t room;
} Filter;

static double triangle(double distance) {
    distance = distance < 0 ? -distance : distance;
    return distance < 1 ? 1 - distance : 0;
}

static bool plan(Filter *filter, int before, int after) {
    double scale = (double)before / after;
    double reach = scale < 1 ? 1 : scale;
    double inverse = 1 / reach;
    filter->room = 2 * (size_t)reach + 3;
    filter->firsts = malloc(after * (2 + filter->room) * sizeof(int));
    if (!filter->firsts) {
        return false;
    }
    filter->counts = filter->firsts + after;
    filter->weights = (uint32_t *)(filter->counts + after);
    for (int at = 0; at < after; at++) {
        double centre = (at + 0.5) * scale;
        int first = clamped((int)(centre - reach + 0.5), 0, before);
        int count = clamped((int)(centre + reach + 0.5), 0, before) - first;
        double total = 0;
        for (int tap = 0; tap < count; tap++) {
            total += triangle((first + tap - centre + 0.5) * inverse);
        }
        for (int tap = 0; tap < count; tap++) {
            double weight = triangle((first + tap - centre + 0.5) * inverse) / total;
            filter->weights[at * filter->room + tap] = (uint32_t)(0.5 + weight * (1 << PRECISION));
        }
        filter->firsts[at] = first;
        filter->counts[at] = count;
    }
    return true;
}

INLINED uint32_t rounded(uint32_t sum) {
    uint32_t value = sum >> PRECISION;
    return value > 255 ? 255 : value;
}

/* LANES weighted sums, whose terms lie `stride` pixels apart. */
INLINED void blend(Pixel *restrict result, const Pixel *restrict pixels, size_t stride, const uint32_t *weights,
                   int count) {
    uint32_t red[LANES], green[LANES], blue[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        red[lane] = green[lane] = blue[lane] = 1 << (PRECISION - 1);
    }
    for (int tap = 0; tap < count; tap++) {
        uint32_t weight = weights[tap];
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            Pixel pixel = pixels[tap * stride + lane];
            red[lane] += (pixel & 255) * weight;
            green[lane] += (pixel >> 8 & 255) * weight;
            blue[lane] += (pixel >> 16) * weight;
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        result[lane] = rounded(red[lane]) | rounded(green[lane]) << 8 | rounded(blue[lane]) << 16;
    }
}

VECTORISED static void to_columns(Pixel *restrict columns, const Pixel *restrict rows, size_t stride, size_t width) {
#pragma GCC ivdep
    for (size_t x = 0; x < width; x++) {
        for (int lane = 0; lane < LANES; lane++) {
            columns[x * LANES + lane] = rows[lane * stride + x];
        }
    }
}

VECTORISED static void to_rows(Pixel *restrict rows, const Pixel *restrict columns, size_t width) {
#pragma GCC ivdep
    for (size_t x = 0; x < width; x++) {
        for (int lane = 0; lane < LANES; lane++) {
            rows[lane * width + x] = columns[x * LANES + lane];
        }
    }
}

VECTORISED static void blend_columns(Pixel *result, const Pixel *columns, const Filter *filter, size_t width) {
    for (size_t x = 0; x < width; x++) {
        const Pixel *first = columns + (size_t)filter->firsts[x] * LANES;
        blend(result + x * LANES, first, LANES, filter->weights + x * filter->room, filter->counts[x]);
    }
}

VECTORISED static void blend_rows(Pixel *result, const Pixel *rows, size_t width, const Filter *filter, size_t y) {
    const Pixel *first = rows + filter->firsts[y] * width;
    const uint32_t *weights = filter->weights + y * filter->room;
    int count = filter->counts[y];
    for (size_t x = 0; x < width; x += LANES) {
        blend(result + x, first + x, width, weights, count);
    }
}

VECTORISED static void write_row(Target target, size_t row, const Pixel *restrict pixels) {
    size_t width = target.width;
    uint8_t *restrict bytes = target.bytes + row * width * target.channels;
    if (target.channels == 1) {
        for (size_t x = 0; x < width; x++) {
            bytes[x] = pixels[x];
        }
        return;
    }
    pack(bytes, pixels, width);
}

static size_t in_lanes(size_t count) {
    return (count + LANES - 1) / LANES * LANES;
}

static bool copy_rows(ReadRow *read, void *source, Target target) {
    Pixel *pixels = malloc(((size_t)target.width + WIDEST) * sizeof(Pixel));
    if (!pixels) {
        return false;
    }
    for (int row = 0; row < target.height; row++) {
        read(source, row, pixels);
        write_row(target, row, pixels);
    }
    free(pixels);
    return true;
}

bool resize_rows(ReadRow *read, void *source, int height, int width, Target target) {
    if (height == target.height && width == target.width) {
        return copy_rows(read, source, target);
    }
    size_t stride = in_lanes(width) + WIDEST;
    size_t narrow = in_lanes(target.width);
    size_t cleared = LANES * (2 * stride + narrow);
    Filter across = {0}, down = {0};
    Pixel *rows = aligned_alloc(LANES * sizeof(Pixel), (cleared + in_lanes(height) * narrow) * sizeof(Pixel));
    bool has_memory = rows && plan(&across, width, target.width) && plan(&down, height, target.height);
    if (has_memory) {
        Pixel *columns = rows + LANES * stride;
        Pixel *blended = columns + LANES * stride;
        Pixel *narrowed = blended + LANES * narrow;
        memset(rows, 0, cleared * sizeof(Pixel));
        for (int first = 0; first < height; first += LANES) {
            for (int lane = 0; lane < LANES && first + lane < height; lane++) {
                read(source, first + lane, rows + lane * stride);
            }
            to_columns(columns, rows, stride, in_lanes(width));
            blend_columns(blended, columns, &across, target.width);
            to_rows(narrowed + first * narrow, blended, narrow);
        }
        for (int row = 0; row < target.height; row++) {
            blend_rows(blended, narrowed, narrow, &down, row);
            write_row(target, row, blended);
        }
    }
    free(rows);
    free(across.firsts);
    free(down.firsts);
    return has_memory;
}

typedef struct {
    const uint8_t *corner;
    size_t stride, width, channels;
} Array;

VECTORISED static void read_array(void *source, int row, Pixel *restrict pixels) {
    Array array = *(Array *)source;
    const uint8_t *restrict bytes = array.corner + row * array.stride;
    if (array.channels == 1) {
        for (size_t x = 0; x < array.width; x++) {
            pixels[x] = bytes[x];
        }
        return;
    }
    unpack(pixels, bytes, array.width);
}

static bool is_side(int side) {
    return 0 < side && side <= MOST_SIDE;
}

PyObject *resize(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer result, frames;
    Target target;
    Box box;
    int height, width;
    if (!PyArg_ParseTuple(arguments, "w*(ii)y*(iii)(iiii)", &result, &target.height, &target.width, &frames, &height,
                          &width, &target.channels, &box.top, &box.left, &box.height, &box.width)) {
        return NULL;
    }
    bool fits = is_side(height) && is_side(width) && is_side(target.height) && is_side(target.width) &&
                (target.channels == 1 || target.channels == 3) && is_inside(box, height, width);
    bool has_memory = true;
    if (fits) {
        size_t stride = (size_t)width * target.channels;
        size_t before = height * stride;
        size_t after = (size_t)target.height * target.width * target.channels;
        size_t count = frames.len / before;
        fits = frames.len % before == 0 && result.len % after == 0 && result.len / after == count;
        Py_BEGIN_ALLOW_THREADS;
        for (size_t frame = 0; fits && has_memory && frame < count; frame++) {
            size_t corner = frame * before + box.top * stride + (size_t)box.left * target.channels;
            Array array = {(uint8_t *)frames.buf + corner, stride, box.width, target.channels};
            target.bytes = (uint8_t *)result.buf + frame * after;
            has_memory = resize_rows(read_array, &array, box.height, box.width, target);
        }
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&result);
    PyBuffer_Release(&frames);
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "The box or the arrays do not fit these sizes.");
        return NULL;
    }
    return has_memory ? Py_NewRef(Py_None) : PyErr_NoMemory();
}
