/* The entropy decoding of a JPEG, which is most of its cost.

Each look-up in a table must wait for the one before it. So an entry holds two coefficients wherever they fit. */
#include "native.h"

#include "jpeg.h"

enum { WINDOW = 11, DC_WINDOW = 8, LAST = 63, END = 128, LONG = 255 };
enum { PADDING = 6 * 64 * 4 + 16 }; /* the most bytes that one unit can take, and a word */

/* What the next WINDOW bits begin with: a first coefficient that lies wholly inside them, and a last one.
   Where there is only one, it is the last. */
typedef struct {
    uint8_t bits;       /* of both */
    uint8_t step;       /* of both, along the zigzag. It has END added at a block's end, or is LONG */
    uint8_t first_bits; /* 0 where there is only one */
    uint8_t first_step;
    int8_t first_value;
    uint8_t mask; /* of the last one's bits that lie past the window, which are added to `base` */
    int16_t base;
} __attribute__((aligned(8))) Entry;

typedef struct {
    uint8_t length, symbol;
} Code;

/* A canonical code, for what the tables lack. */
typedef struct {
    uint32_t limits[17]; /* codes of up to this length, filled up to 16 bits, lie below it */
    int offsets[17];     /* from a code to the place of its symbol */
    const uint8_t *symbols;
} Canonical;

typedef struct {
    Entry entries[1 << WINDOW];
    Code dc_codes[1 << DC_WINDOW]; /* of length 0 where it is longer */
    Canonical dc, ac;
} Decoder;

typedef struct {
    const uint8_t *bytes;
    size_t position; /* in bits */
    uint64_t ahead;  /* at least 25 bits from there, which are known before `window` has loaded them */
} Reader;

#define ROW(place) ((place) * LANES)
static const uint16_t ZIGZAG[256] = {
    ROW(0),  ROW(1),  ROW(8),  ROW(16), ROW(9),  ROW(2),  ROW(3),  ROW(10), ROW(17), ROW(24), ROW(32),
    ROW(25), ROW(18), ROW(11), ROW(4),  ROW(5),  ROW(12), ROW(19), ROW(26), ROW(33), ROW(40), ROW(48),
    ROW(41), ROW(34), ROW(27), ROW(20), ROW(13), ROW(6),  ROW(7),  ROW(14), ROW(21), ROW(28), ROW(35),
    ROW(42), ROW(49), ROW(56), ROW(57), ROW(50), ROW(43), ROW(36), ROW(29), ROW(22), ROW(15), ROW(23),
    ROW(30), ROW(37), ROW(44), ROW(51), ROW(58), ROW(59), ROW(52), ROW(45), ROW(38), ROW(31), ROW(39),
    ROW(46), ROW(53), ROW(60), ROW(61), ROW(54), ROW(47), ROW(55), ROW(62), ROW(63), [64 ... 255] = ROW(64),
};

/* The number that `size` bits stand for. A leading 0 makes it negative. */
INLINED int extended(int bits, int size) {
    int largest = (1 << size) - 1;
    return bits - (largest & -(bits <= largest >> 1));
}

INLINED int step_of(int symbol) {
    return symbol & 15 || symbol == 0xF0 ? (symbol >> 4) + 1 : END;
}

/* Fill the entries for the `room` bits that follow the coefficient `first`, if that has any bits. */
static void fill(Entry *entries, int room, Huffman huffman, Entry first) {
    const uint8_t *symbols = huffman.counts + 16;
    for (int length = 1; length <= room; length++) {
        for (int count = huffman.counts[length - 1]; count; count--) {
            int symbol = *symbols++;
            int size = symbol & 15;
            int inside = size < room - length ? size : room - length;
            int outside = size - inside;
            int rest = room - length - inside;
            if (size && (!inside || outside > 8)) { /* its sign or its mask is out of reach */
                entries += 1 << (room - length);
                continue;
            }
            Entry entry = {
                .bits = first.bits + length + size,
                .step = first.step + step_of(symbol),
                .first_bits = first.bits,
                .first_step = first.bits ? first.step : step_of(symbol),
                .first_value = first.base,
                .mask = (1 << outside) - 1,
            };
            for (int bits = 0; bits < 1 << inside; bits++) {
                entry.base = extended(bits << outside, size);
                for (int at = 0; at < 1 << rest; at++) {
                    entries[at] = entry;
                }
                if (!first.bits && rest > 1 && size < 8 && entry.step < END) {
                    fill(entries, rest, huffman, entry);
                }
                entries += 1 << rest;
            }
        }
    }
}

static Canonical canonical(Huffman huffman) {
    Canonical result = {.symbols = huffman.counts + 16};
    int code = 0;
    int place = 0;
    for (int length = 1; length <= 16; length++) {
        result.offsets[length] = place - code;
        code += huffman.counts[length - 1];
        place += huffman.counts[length - 1];
        result.limits[length] = code << (16 - length);
        code *= 2;
    }
    return result;
}

/* The code that these 16 bits begin with, of `least` bits or more. Its length is 0 if there is none. */
INLINED Code search(const Canonical *codes, uint32_t bits, int least) {
    for (int length = least; length <= 16; length++) {
        if (bits < codes->limits[length]) {
            return (Code){length, codes->symbols[(int)(bits >> (16 - length)) + codes->offsets[length]]};
        }
    }
    return (Code){0};
}

static void prepare(Decoder *decoder, const Component *component) {
    decoder->dc = canonical(component->dc);
    decoder->ac = canonical(component->ac);
    for (int at = 0; at < 1 << DC_WINDOW; at++) {
        Code code = search(&decoder->dc, at << (16 - DC_WINDOW), 1);
        decoder->dc_codes[at] = code.length <= DC_WINDOW ? code : (Code){0};
    }
    memset(decoder->entries, LONG, sizeof decoder->entries);
    fill(decoder->entries, WINDOW, component->ac, (Entry){0});
}

/* At least 57 bits from the position. */
INLINED uint64_t window(const Reader *reader) {
    uint64_t word;
    memcpy(&word, reader->bytes + reader->position / 8, 8);
    return __builtin_bswap64(word) << reader->position % 8;
}

/* Pass over 1 to 32 bits, and give them. */
INLINED uint32_t take(Reader *reader, unsigned count) {
    uint64_t bits = window(reader);
    reader->ahead = bits << count;
    reader->position += count;
    return bits >> (64 - count);
}

INLINED int take_value(Reader *reader, int length, int size) {
    return extended(take(reader, length + size) & ((1 << size) - 1), size);
}

/* Read one block into a lane, or with no lane pass over it. False if it is malformed. */
INLINED bool read_block(Reader *reader, const Decoder *decoder, int16_t *dc, int32_t *lane, const bool is_kept) {
    Code code = decoder->dc_codes[reader->ahead >> (64 - DC_WINDOW)];
    if (__builtin_expect(!code.length, 0)) {
        code = search(&decoder->dc, reader->ahead >> 48, 1);
        if (!code.length) {
            return false;
        }
    }
    *dc += take_value(reader, code.length, code.symbol);
    if (is_kept) {
        lane[0] = *dc;
    }
    size_t place = 0;
    while (true) {
        const Entry *entry = &decoder->entries[reader->ahead >> (64 - WINDOW)];
        size_t next = place + entry->step;
        if (__builtin_expect(next >= LAST, 0)) {
            if (__builtin_expect(entry->step == LONG, 0)) {
                code = search(&decoder->ac, reader->ahead >> 48, 1);
                if (!code.length) {
                    return false;
                }
                place += step_of(code.symbol);
                int value = take_value(reader, code.length, code.symbol & 15);
                if (is_kept) {
                    lane[ZIGZAG[place]] = value;
                }
                if (place < LAST) {
                    continue;
                }
                return place == LAST || place >= END;
            }
            size_t first = place + entry->first_step;
            if (is_kept) {
                lane[ZIGZAG[first]] = entry->first_value;
            }
            if (__builtin_expect(first == LAST && entry->first_bits, 0)) { /* the rest is the next block's */
                take(reader, entry->first_bits);
                return true;
            }
            uint32_t bits = take(reader, entry->bits);
            if (is_kept) {
                lane[ZIGZAG[next]] = entry->base + (bits & entry->mask);
            }
            return next == LAST || (next >= END && (first < LAST || first >= END));
        }
        uint32_t bits = take(reader, entry->bits);
        if (is_kept) {
            lane[ZIGZAG[place + entry->first_step]] = entry->first_value;
            lane[ZIGZAG[next]] = entry->base + (bits & entry->mask);
        }
        place = next;
    }
}

/* Copy the scan without the zero that follows each 0xFF. Gives the copy's end, or NULL unless the picture ends there. */
static uint8_t *unstuff(uint8_t *copy, const Header *header) {
    const uint8_t *bytes = header->scan;
    const uint8_t *marker;
    while ((marker = memchr(bytes, 0xFF, header->end - bytes)) && marker + 1 < header->end) {
        size_t size = marker - bytes;
        memcpy(copy, bytes, size + 2);
        if (marker[1] == 0xD9) {
            return copy + size;
        }
        if (marker[1] && (!header->restart || (marker[1] & 0xF8) != 0xD0)) {
            return NULL;
        }
        copy += size + 1 + (marker[1] != 0);
        bytes = marker + 2;
    }
    return NULL;
}

INLINED bool take_restart(Reader *reader, int number) {
    reader->position = (reader->position + 7) / 8 * 8;
    return take(reader, 16) == 0xFFD0u + number % 8;
}

typedef struct {
    Blocks blocks[3];
    Decoder decoders[3];
    const Decoder *decoder_of[3];
    uint8_t bytes[];
} Work;

INLINED bool keep_block(Reader *reader, const Decoder *decoder, int16_t *dc, Blocks *blocks, uint8_t *place) {
    blocks->places[blocks->count] = place;
    bool is_whole = read_block(reader, decoder, dc, (int32_t *)blocks->coefficients + blocks->count, true);
    if (++blocks->count == LANES) {
        invert_blocks(blocks);
    }
    return is_whole;
}

VECTORISED static bool read_units(const Header *header, Work *work, size_t size, Box units, const Plane *planes) {
    Reader reader = {.bytes = work->bytes};
    reader.ahead = window(&reader);
    int columns = (header->width - 1) / (8 * header->across) + 1;
    int lumas = header->across * header->down;
    int count = lumas + header->components - 1;
    int owners[6];
    size_t offsets[6];
    for (int block = 0; block < count; block++) {
        owners[block] = block < lumas ? 0 : block - lumas + 1;
        offsets[block] = block < lumas ? 8 * (block / header->across * planes[0].stride + block % header->across) : 0;
    }
    int16_t dcs[3] = {0};
    int until_restart = header->restart;
    int restarts = 0;
    for (int row = -units.top; row < units.height; row++) {
        for (int column = -units.left; column < columns - units.left; column++) {
            if (header->restart && !until_restart--) {
                if (!take_restart(&reader, restarts++)) {
                    return false;
                }
                until_restart = header->restart - 1;
                dcs[0] = dcs[1] = dcs[2] = 0;
            }
            bool is_whole = true;
            if (row >= 0 && column >= 0 && column < units.width) {
                uint8_t *corners[3];
                corners[0] = planes[0].samples + 8 * (row * header->down * planes[0].stride + column * header->across);
                corners[1] = planes[1].samples + 8 * (row * planes[1].stride + column);
                corners[2] = planes[2].samples + 8 * (row * planes[2].stride + column);
                for (int block = 0; block < count; block++) {
                    int at = owners[block];
                    uint8_t *place = corners[at] + offsets[block];
                    is_whole &= keep_block(&reader, work->decoder_of[at], &dcs[at], &work->blocks[at], place);
                }
            } else {
                for (int block = 0; block < count; block++) {
                    is_whole &= read_block(&reader, work->decoder_of[owners[block]], &dcs[owners[block]], NULL, false);
                }
            }
            if (!is_whole || reader.position > 8 * size) {
                return false;
            }
        }
    }
    return true;
}

bool read_scan(const Header *header, Box units, Plane planes[3]) {
    size_t most = sizeof(Work) + (header->end - header->scan) + PADDING;
    Work *work = aligned_alloc(64, most + -most % 64);
    uint8_t *end = work ? unstuff(work->bytes, header) : NULL;
    bool is_read = false;
    if (end) {
        memset(end, 0, PADDING);
        memset(work->blocks, 0, sizeof work->blocks);
        for (int at = 0; at < header->components; at++) {
            const Component *component = &header->component[at];
            if (at && component->dc.counts == component[-1].dc.counts && component->ac.counts == component[-1].ac.counts) {
                work->decoder_of[at] = work->decoder_of[at - 1];
            } else {
                prepare(&work->decoders[at], component);
                work->decoder_of[at] = &work->decoders[at];
            }
            work->blocks[at].stride = planes[at].stride;
            for (int place = 0; place < 64; place++) {
                work->blocks[at].steps[ZIGZAG[place] / LANES] = component->steps[place];
            }
        }
        is_read = read_units(header, work, end - work->bytes, units, planes);
    }
    for (int at = 0; is_read && at < header->components; at++) {
        invert_blocks(&work->blocks[at]);
    }
    free(work);
    return is_read;
}
