/* From a JPEG to its resized crop: which units are needed, and the colours of their rows. */
#include "native.h"

#include "jpeg.h"

enum { SLACK = 2 * WIDEST }; /* loops run to the end of their last vector */

typedef struct {
    const Header *header;
    Box box;
    Plane planes[3];
    uint16_t *sums;      /* a row of chroma, blended from two */
    uint8_t *widened[2]; /* a row of each chroma, at the luma's width */
} Crop;

static const uint8_t *sample(const Plane *plane, int y, int x) {
    return plane->samples + (y - plane->top) * plane->stride + (x - plane->left);
}

/* A row of chroma at the crop's width. Each pixel takes 3/4 of its own sample and 1/4 of the next nearest. */
INLINED const uint8_t *chroma(const Crop *crop, int component, int y) {
    const Header *header = crop->header;
    const Plane *plane = &crop->planes[component];
    Box box = crop->box;
    if (header->across == 1) {
        return sample(plane, y, box.left);
    }
    int first = box.left / 2;
    int last = (box.left + box.width - 1) / 2;
    int own_row = y / header->down;
    int next_row = header->down == 1 ? y : clamped(own_row + y % 2 * 2 - 1, 0, (header->height - 1) / 2);
    const uint8_t *restrict own = sample(plane, own_row, first);
    const uint8_t *restrict next = sample(plane, next_row, first);
    uint16_t *restrict sums = crop->sums + 1;
    int count = last - first + 1;
    int whole = (count + WIDEST - 1) & -WIDEST;
    for (int x = 0; x < whole; x++) {
        sums[x] = 3 * own[x] + next[x];
    }
    int before = first > 0 ? -1 : 0;
    int after = last < (header->width - 1) / 2 ? count : count - 1;
    sums[-1] = 3 * own[before] + next[before];
    sums[count] = 3 * own[after] + next[after];
    /* libjpeg rounds up and down in turns. */
    uint16_t even_bias = header->down == 1 ? 4 : 8;
    uint16_t odd_bias = header->down == 1 ? 8 : 7;
    uint8_t *restrict widened = crop->widened[component - 1];
    for (int x = 0; x < whole; x++) {
        uint16_t even = 3 * sums[x] + sums[x - 1] + even_bias;
        uint16_t odd = 3 * sums[x] + sums[x + 1] + odd_bias;
        uint16_t both = even >> 4 | odd >> 4 << 8;
        memcpy(widened + 2 * x, &both, 2);
    }
    return widened + box.left % 2;
}

VECTORISED static void read_row(void *source, int row, Pixel *restrict pixels) {
    const Crop *crop = source;
    int y = crop->box.top + row;
    int width = (crop->box.width + WIDEST - 1) & -WIDEST;
    const uint8_t *restrict lumas = sample(&crop->planes[0], y, crop->box.left);
    if (crop->header->components == 1) {
        for (int x = 0; x < width; x++) {
            pixels[x] = lumas[x] * 0x010101;
        }
        return;
    }
    const uint8_t *restrict blues = chroma(crop, 1, y);
    const uint8_t *restrict reds = chroma(crop, 2, y);
    for (int x = 0; x < width; x++) {
        int32_t luma = lumas[x] << 16 | 1 << 15;
        int32_t blue = blues[x] - 128;
        int32_t red = reds[x] - 128;
        pixels[x] = clamped((luma + 91881 * red) >> 16, 0, 255) |
                    clamped((luma - 22554 * blue - 46802 * red) >> 16, 0, 255) << 8 |
                    clamped((luma + 116130 * blue) >> 16, 0, 255) << 16;
    }
}

/* The units that hold a box, and the chroma around it. */
static Box units_of(const Header *header, Box box) {
    int tall = header->down == 2 ? 2 : 0;
    int wide = header->across == 2 ? 2 : 0;
    int top = clamped(box.top - tall, 0, header->height - 1) / (8 * header->down);
    int left = clamped(box.left - wide, 0, header->width - 1) / (8 * header->across);
    int bottom = clamped(box.top + box.height - 1 + tall, 0, header->height - 1) / (8 * header->down);
    int right = clamped(box.left + box.width - 1 + wide, 0, header->width - 1) / (8 * header->across);
    return (Box){top, left, bottom - top + 1, right - left + 1};
}

static bool decode_crop(const Header *header, Box box, Target target) {
    Box units = units_of(header, box);
    size_t row = (size_t)box.width + 2 * SLACK;
    size_t blocks = (size_t)units.height * units.width * (header->across * header->down + 2);
    uint8_t *memory = malloc(4 * row + 64 * blocks + SLACK);
    if (!memory) {
        return false;
    }
    Crop crop = {header, box, .sums = (uint16_t *)memory, .widened = {memory + 2 * row, memory + 3 * row}};
    uint8_t *samples = memory + 4 * row;
    for (int at = 0; at < 3; at++) {
        int height = at ? 8 : 8 * header->down;
        int width = at ? 8 : 8 * header->across;
        crop.planes[at] = (Plane){samples, units.width * width, units.top * height, units.left * width};
        samples += crop.planes[at].stride * units.height * height;
    }
    bool is_done = read_scan(header, units, crop.planes) && resize_rows(read_row, &crop, box.height, box.width, target);
    free(memory);
    return is_done;
}

PyObject *measure_jpeg(PyObject *module, PyObject *file) {
    (void)module;
    char *bytes;
    Py_ssize_t size;
    Header header;
    if (PyBytes_AsStringAndSize(file, &bytes, &size)) {
        return NULL;
    }
    if (!read_header(&header, (uint8_t *)bytes, size)) {
        Py_RETURN_NONE;
    }
    int orientation = 1 <= header.orientation && header.orientation <= 8 ? header.orientation : 1;
    return Py_BuildValue("iii", header.height, header.width, orientation);
}

PyObject *crop_jpeg(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer result;
    PyObject *file; /* bytes, which no other thread can change after they were checked */
    Target target = {.channels = 3};
    Box box;
    if (!PyArg_ParseTuple(arguments, "w*(ii)S(iiii)", &result, &target.height, &target.width, &file, &box.top,
                          &box.left, &box.height, &box.width)) {
        return NULL;
    }
    target.bytes = result.buf;
    Header header;
    bool is_done = read_header(&header, (uint8_t *)PyBytes_AsString(file), PyBytes_Size(file));
    bool fits = target.height > 0 && target.width > 0 && (size_t)result.len == (size_t)target.height * target.width * 3 &&
                (!is_done || is_inside(box, header.height, header.width));
    if (fits && is_done) {
        Py_BEGIN_ALLOW_THREADS;
        is_done = decode_crop(&header, box, target);
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&result);
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "The box or the array does not fit these sizes.");
        return NULL;
    }
    return PyBool_FromLong(is_done);
}
