#define XXH_INLINE_ALL
#include <xxhash.h>

#include "hash.h"

/* The build defines NAME. */
uint64_t NAME(Run lead, Run body, Run tail) {
    if (!lead.size && !tail.size) {
        return XXH3_64bits(body.bytes, body.size);
    }
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_64bits_reset(&state);
    XXH3_64bits_update(&state, lead.bytes, lead.size);
    XXH3_64bits_update(&state, body.bytes, body.size);
    XXH3_64bits_update(&state, tail.bytes, tail.size);
    return XXH3_64bits_digest(&state);
}
