/* What the files that work on pictures share. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

#define INLINED static inline __attribute__((always_inline))

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "A word's lowest byte must come first.");

enum { LANES = 16, WIDEST = 64 }; /* the words and the bytes in the widest vector */

typedef uint32_t Pixel; /* red in the lowest byte, then green and blue */

typedef struct {
    int top, left, height, width;
} Box;

typedef struct {
    uint8_t *bytes;
    int height, width, channels; /* 1 or 3 of them */
} Target;

/* Gives one row of a picture. It may write WIDEST pixels past the row's end. */
typedef void ReadRow(void *source, int row, Pixel *pixels);

/* Scale a picture of this size to the target's, as Pillow's bilinear filter does. False without memory. */
bool resize_rows(ReadRow *read, void *source, int height, int width, Target target);

INLINED bool is_inside(Box box, int height, int width) {
    return box.top >= 0 && box.left >= 0 && box.height > 0 && box.width > 0 && box.height <= height - box.top &&
           box.width <= width - box.left;
}

INLINED int32_t clamped(int32_t value, int32_t least, int32_t most) {
    value = value < least ? least : value;
    return value > most ? most : value;
}

/* To three bytes a pixel. Four pixels are three words. */
INLINED void pack(uint8_t *restrict bytes, const Pixel *restrict pixels, size_t width) {
    for (size_t x = 0; x < width / 4; x++) {
        const Pixel *four = pixels + 4 * x;
        uint32_t words[] = {four[0] | four[1] << 24, four[1] >> 8 | four[2] << 16, four[2] >> 16 | four[3] << 8};
        for (int word = 0; word < 3; word++) {
            memcpy(bytes + 12 * x + 4 * word, &words[word], 4);
        }
    }
    for (size_t x = width / 4 * 4; x < width; x++) {
        memcpy(bytes + 3 * x, pixels + x, 3);
    }
}

INLINED void unpack(Pixel *restrict pixels, const uint8_t *restrict bytes, size_t width) {
    for (size_t x = 0; x < width / 4; x++) {
        uint32_t words[3];
        for (int word = 0; word < 3; word++) {
            memcpy(&words[word], bytes + 12 * x + 4 * word, 4);
        }
        pixels[4 * x] = words[0] & 0xFFFFFF;
        pixels[4 * x + 1] = (words[0] >> 24 | words[1] << 8) & 0xFFFFFF;
        pixels[4 * x + 2] = (words[1] >> 16 | words[2] << 16) & 0xFFFFFF;
        pixels[4 * x + 3] = words[2] >> 8;
    }
    for (size_t x = width / 4 * 4; x < width; x++) {
        pixels[x] = bytes[3 * x] | bytes[3 * x + 1] << 8 | bytes[3 * x + 2] << 16;
    }
}
