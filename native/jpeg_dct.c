/* The inverse DCT of Loeffler, Ligtenberg and Moschytz, with the 13-bit factors and the rounding that libjpeg gives it.

Each lane holds another block, so nothing is transposed. Sums are unsigned, as those of a hostile file may wrap. */
#include "native.h"

#include "jpeg.h"

enum { FACTOR_BITS = 13, SPARE_BITS = 2 };

#define TIMES(value, factor) ((value) * (uint32_t)((factor) * (1 << FACTOR_BITS) + 0.5))

/* Eight values from eight frequencies, with `bias` added and then `shift` bits dropped. */
INLINED void invert(int32_t out[8], const uint32_t in[8], uint32_t bias, int shift) {
    uint32_t sum = ((in[0] + in[4]) << FACTOR_BITS) + bias;
    uint32_t difference = ((in[0] - in[4]) << FACTOR_BITS) + bias;
    uint32_t turned = TIMES(in[2] + in[6], 0.541196100);
    uint32_t outer = turned + TIMES(in[2], 0.765366865);
    uint32_t inner = turned - TIMES(in[6], 1.847759065);
    uint32_t even[] = {sum + outer, difference + inner, difference - inner, sum - outer};

    uint32_t shared = TIMES(in[1] + in[3] + in[5] + in[7], 1.175875602);
    uint32_t of_1_7 = TIMES(in[1] + in[7], 0.899976223);
    uint32_t of_3_5 = TIMES(in[3] + in[5], 2.562915447);
    uint32_t of_3_7 = shared - TIMES(in[3] + in[7], 1.961570560);
    uint32_t of_1_5 = shared - TIMES(in[1] + in[5], 0.390180644);
    uint32_t odd[] = {
        TIMES(in[1], 1.501321110) - of_1_7 + of_1_5,
        TIMES(in[3], 3.072711026) - of_3_5 + of_3_7,
        TIMES(in[5], 2.053119869) - of_3_5 + of_1_5,
        TIMES(in[7], 0.298631336) - of_1_7 + of_3_7,
    };
    for (int at = 0; at < 4; at++) {
        out[at] = (int32_t)(even[at] + odd[at]) >> shift;
        out[7 - at] = (int32_t)(even[at] - odd[at]) >> shift;
    }
}

VECTORISED void invert_blocks(Blocks *blocks) {
    int32_t halfway[64][LANES] __attribute__((aligned(64)));
    uint32_t samples[8][LANES][2] __attribute__((aligned(64)));
    for (int column = 0; column < 8; column++) {
        const int shift = FACTOR_BITS - SPARE_BITS;
        for (int lane = 0; lane < LANES; lane++) {
            uint32_t in[8];
            int32_t out[8];
            for (int row = 0; row < 8; row++) {
                in[row] = blocks->coefficients[8 * row + column][lane] * blocks->steps[8 * row + column];
                blocks->coefficients[8 * row + column][lane] = 0;
            }
            invert(out, in, 1 << (shift - 1), shift);
            for (int row = 0; row < 8; row++) {
                halfway[8 * row + column][lane] = out[row];
            }
        }
    }
    for (int row = 0; row < 8; row++) {
        const int shift = FACTOR_BITS + SPARE_BITS + 3;
        for (int lane = 0; lane < LANES; lane++) {
            uint32_t in[8];
            int32_t out[8];
            for (int column = 0; column < 8; column++) {
                in[column] = halfway[8 * row + column][lane];
            }
            invert(out, in, (1 << (shift - 1)) + (128 << shift), shift);
            uint32_t words[2] = {0};
            for (int column = 0; column < 8; column++) {
                words[column / 4] |= (uint32_t)clamped(out[column], 0, 255) << column % 4 * 8;
            }
            samples[row][lane][0] = words[0];
            samples[row][lane][1] = words[1];
        }
    }
    size_t stride = blocks->stride;
    for (int lane = 0; lane < blocks->count; lane++) {
        uint8_t *place = blocks->places[lane];
        for (int row = 0; row < 8; row++) {
            memcpy(place + row * stride, samples[row][lane], 8);
        }
    }
    blocks->count = 0;
}
