/* The crop of a baseline JPEG, with the very pixels of libjpeg.

A library decodes the whole picture. This stops below the crop, only measures the blocks beside and above it, and
reads two coefficients at a time. It takes the usual kind of file alone. It declines any other, and any with a flaw,
so that Pillow decides what those show. */
#include "pictures.h"

typedef struct {
    const uint8_t *counts; /* of the codes of 1 to 16 bits. Their symbols follow */
} Huffman;

typedef struct {
    uint16_t steps[64]; /* of the quantiser, in zigzag order */
    Huffman dc, ac;
} Component;

typedef struct {
    int height, width;
    int orientation; /* the EXIF tag */
    int components;  /* 1 for grey, or 3 for YCbCr */
    int across, down; /* 1 or 2: the luma blocks for each chroma block */
    int restart;      /* the units between restart markers, or 0. A unit is a chroma block with its luma */
    Component component[3];
    const uint8_t *scan, *end;
} Header;

/* Some of a component's samples. `top` and `left` are the place of the first. */
typedef struct {
    uint8_t *samples;
    size_t stride;
    int top, left;
} Plane;

/* Blocks that wait for their inverse DCT, one in each lane. A further row takes what lies past a block's end. */
typedef struct {
    int32_t coefficients[65][LANES] __attribute__((aligned(64)));
    uint8_t *places[LANES];
    uint32_t steps[64]; /* in natural order */
    size_t stride;
    int count;
} Blocks;

/* False for a file that is declined. */
bool read_header(Header *header, const uint8_t *file, size_t size);

/* Fill the planes with these units. False for a file that is declined, and without memory. */
bool read_scan(const Header *header, Box units, Plane planes[3]);

/* Write the samples of the waiting blocks to their places, and clear the blocks. */
void invert_blocks(Blocks *blocks);
