/* XXH3-64 of up to three runs of bytes, end to end. hash.c is compiled once for each set of vector instructions. */
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t *bytes;
    size_t size;
} Run;

typedef uint64_t Hash(Run lead, Run body, Run tail);

Hash hash_portable, hash_avx2, hash_avx512f;
