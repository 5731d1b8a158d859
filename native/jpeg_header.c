/* The segments of a JPEG, up to its scan. */
#include "native.h"

#include "jpeg.h"

enum { BASELINE = 0xC0, EXTENDED = 0xC1, HUFFMAN = 0xC4, SCAN = 0xDA, QUANTISER = 0xDB, RESTART = 0xDD };
enum { JFIF = 0xE0, EXIF = 0xE1, ADOBE = 0xEE, LAST_APPLICATION = 0xEF, COMMENT = 0xFE };
enum { ORIENTATION = 0x0112, SHORT = 3, MOST_SIDE = 65500 };

typedef struct {
    const uint8_t *bytes;
    size_t size;
} Segment;

/* What the segments before the scan have told. */
typedef struct {
    const uint8_t *frame;      /* three bytes for each component */
    const uint8_t *steps[4];   /* from the byte that tells their size */
    Huffman codes[2][4];
    bool is_jfif, has_exif, has_other_orientation;
    int adobe_transform;
} Tables;

static uint32_t number(const uint8_t *bytes, int size, bool is_little) {
    uint32_t value = 0;
    for (int at = 0; at < size; at++) {
        value = value << 8 | bytes[is_little ? size - 1 - at : at];
    }
    return value;
}

static bool starts_with(Segment segment, const char *text, size_t size) {
    return segment.size >= size && !memcmp(segment.bytes, text, size);
}

static bool read_frame(Header *header, Tables *tables, Segment segment) {
    const uint8_t *bytes = segment.bytes;
    if (tables->frame || segment.size < 6 || bytes[0] != 8 || segment.size != 6 + 3u * bytes[5]) {
        return false;
    }
    header->height = number(bytes + 1, 2, false);
    header->width = number(bytes + 3, 2, false);
    header->components = bytes[5];
    tables->frame = bytes + 6;
    if (header->components != 1 && (header->components != 3 || bytes[10] != 0x11 || bytes[13] != 0x11)) {
        return false;
    }
    int across = bytes[7] >> 4;
    int down = bytes[7] & 15;
    header->across = header->components == 1 ? 1 : across;
    header->down = header->components == 1 ? 1 : down;
    /* libjpeg does not interpolate chroma that is only one or two samples wide. */
    return 1 <= down && down <= across && across <= 2 && 0 < header->height && header->height <= MOST_SIDE &&
           4 < header->width && header->width <= MOST_SIDE;
}

static bool read_quantisers(Tables *tables, Segment segment) {
    size_t at = 0;
    while (at < segment.size) {
        int kind = segment.bytes[at];
        if (kind & ~0x13) {
            return false;
        }
        tables->steps[kind & 3] = segment.bytes + at;
        at += 1 + (64 << (kind >> 4));
    }
    return at == segment.size;
}

static bool read_codes(Tables *tables, Segment segment) {
    size_t at = 0;
    while (at + 17 <= segment.size) {
        int kind = segment.bytes[at];
        const uint8_t *counts = segment.bytes + at + 1;
        int symbols = 0;
        int next_code = 0;
        for (int length = 1; length <= 16; length++) {
            symbols += counts[length - 1];
            next_code = 2 * next_code + counts[length - 1];
        }
        if (kind & ~0x13 || symbols > 256 || next_code >= 1 << 16 || at + 17 + symbols > segment.size) {
            return false;
        }
        for (int place = 0; kind >> 4 == 0 && place < symbols; place++) {
            if (counts[16 + place] > 15) { /* the bits of a DC value */
                return false;
            }
        }
        tables->codes[kind >> 4][kind & 3].counts = counts;
        at += 17 + symbols;
    }
    return at == segment.size;
}

static bool read_orientation(Header *header, const uint8_t *tiff, size_t size) {
    if (size < 8 || (memcmp(tiff, "II*\0", 4) && memcmp(tiff, "MM\0*", 4))) {
        return false;
    }
    bool is_little = tiff[0] == 'I';
    size_t at = number(tiff + 4, 4, is_little);
    if (at + 2 > size || at + 2 + 12 * number(tiff + at, 2, is_little) > size) {
        return false;
    }
    const uint8_t *entry = tiff + at + 2;
    for (int left = number(tiff + at, 2, is_little); left; left--, entry += 12) {
        if (number(entry, 2, is_little) == ORIENTATION) {
            if (number(entry + 2, 2, is_little) != SHORT || number(entry + 4, 4, is_little) != 1) {
                return false;
            }
            header->orientation = number(entry + 8, 2, is_little);
        }
    }
    return true;
}

static bool read_application(Header *header, Tables *tables, int marker, Segment segment) {
    if (marker == JFIF && starts_with(segment, "JFIF\0", 5) && segment.size >= 14) {
        tables->is_jfif = true;
    } else if (marker == ADOBE && starts_with(segment, "Adobe", 5) && segment.size >= 12) {
        tables->adobe_transform = segment.bytes[11];
    } else if (marker == EXIF && starts_with(segment, "Exif\0\0", 6)) {
        bool is_first = !tables->has_exif;
        tables->has_exif = true;
        return is_first && read_orientation(header, segment.bytes + 6, segment.size - 6);
    } else if (marker == EXIF && memmem(segment.bytes, segment.size, "tiff:Orientation", 16)) {
        tables->has_other_orientation = true;
    }
    return true;
}

/* Only one scan of all components, in their order, is taken. */
static bool read_scan_header(Header *header, const Tables *tables, Segment segment) {
    const uint8_t *bytes = segment.bytes;
    const uint8_t *frame = tables->frame;
    if (!frame || segment.size != 4 + 2u * header->components || bytes[0] != header->components ||
        memcmp(bytes + segment.size - 3, "\0\x3f\0", 3)) {
        return false;
    }
    for (int at = 0; at < header->components; at++) {
        Component *component = &header->component[at];
        int codes = bytes[2 + 2 * at];
        if (bytes[1 + 2 * at] != frame[3 * at] || codes & ~0x33 || frame[3 * at + 2] > 3) {
            return false;
        }
        const uint8_t *steps = tables->steps[frame[3 * at + 2]];
        component->dc = tables->codes[0][codes >> 4];
        component->ac = tables->codes[1][codes & 3];
        if (!steps || !component->dc.counts || !component->ac.counts) {
            return false;
        }
        int size = 1 + (steps[0] >> 4);
        for (int place = 0; place < 64; place++) {
            component->steps[place] = number(steps + 1 + place * size, size, false);
        }
    }
    bool is_ycbcr = tables->is_jfif || tables->adobe_transform == 1 || (tables->adobe_transform < 0 && frame[0] != 'R');
    return (header->components == 1 || is_ycbcr) && (header->orientation >= 0 || !tables->has_other_orientation);
}

bool read_header(Header *header, const uint8_t *file, size_t size) {
    Tables tables = {.adobe_transform = -1};
    header->orientation = -1;
    header->restart = 0;
    header->end = file + size;
    bool is_taken = size >= 2 && file[0] == 0xFF && file[1] == 0xD8;
    size_t at = 2;
    while (is_taken && at + 4 <= size && file[at] == 0xFF) {
        int marker = file[at + 1];
        size_t length = number(file + at + 2, 2, false);
        if (length < 2 || length > size - at - 2) {
            return false;
        }
        Segment segment = {file + at + 4, length - 2};
        at += 2 + length;
        if (marker == SCAN) {
            header->scan = file + at;
            return read_scan_header(header, &tables, segment);
        } else if (marker == BASELINE || marker == EXTENDED) {
            is_taken = read_frame(header, &tables, segment);
        } else if (marker == QUANTISER) {
            is_taken = read_quantisers(&tables, segment);
        } else if (marker == HUFFMAN) {
            is_taken = read_codes(&tables, segment);
        } else if (marker == RESTART && segment.size == 2) {
            header->restart = number(segment.bytes, 2, false);
        } else if (JFIF <= marker && marker <= LAST_APPLICATION) {
            is_taken = read_application(header, &tables, marker, segment);
        } else {
            is_taken = marker == COMMENT;
        }
    }
    return false;
}
