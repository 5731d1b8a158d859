/* Copies one step's bytes into its array and checks them. readers/fetch/copying.py states the contract, in Python.
 *
 * Bytes are hashed only in memory of our own, after they were copied there. So a file that changes meanwhile cannot
 * get a byte past the check.
 */
#include "native.h"

#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum { DONE, NOT_OPEN, CUT, ALTERED, MISPLACED, FAILED };

enum {
    PIECE = 64 << 10,
    SLACK = 4 << 10, /* this much more of a piece costs less to hash than to go around */
    GRAIN = 1 << 10,
    LARGE_WINDOW = PIECE / 4,
    ASKED_FIRST = 512,
    WAYS = 8,
    SETS = 8192,
    KNOWN_FILES = 16,
};

static const int64_t LARGEST = (int64_t)1 << 60; /* so that no sum overflows */
static const char MAPPING[] = "tarlake.mapping";
static const Run NOTHING;

/* Bytes `start` to `stop` of a file, in the pieces from `first` to `last`. */
typedef struct {
    int descriptor;
    Run memory; /* in place of a descriptor, if that is negative */
    int64_t start, stop, first, last;
    const uint64_t *checksums;
    uint8_t *out;
} Read;

typedef struct {
    uint64_t salt;
    uint8_t *scratch; /* of a piece's size */
} Work;

static int64_t least(int64_t one, int64_t other) {
    return one < other ? one : other;
}

static uint64_t hash_of(uint8_t *bytes, int64_t size) {
    return hash(NOTHING, (Run){bytes, size}, NOTHING);
}

/* Fills the runs, one after the other, from this offset of the read's file. */
static int fetch(const Read *read, int64_t offset, const Run *runs, int count) {
    struct iovec parts[3], *next = parts;
    for (int at = 0; at < count; at++) {
        if (read->descriptor >= 0) {
            parts[at] = (struct iovec){runs[at].bytes, runs[at].size};
            continue;
        }
        if ((size_t)offset + runs[at].size > read->memory.size) {
            return CUT;
        }
        memcpy(runs[at].bytes, read->memory.bytes + offset, runs[at].size);
        offset += runs[at].size;
    }
    for (ssize_t got = 0; read->descriptor >= 0;) {
        for (; count && (size_t)got >= next->iov_len; count--) {
            got -= next++->iov_len;
        }
        if (!count) {
            break;
        }
        next->iov_base = (uint8_t *)next->iov_base + got;
        next->iov_len -= got;
        do {
            got = preadv(read->descriptor, next, count, offset);
        } while (got < 0 && errno == EINTR);
        if (got <= 0) {
            return got ? FAILED : CUT;
        }
        offset += got;
    }
    return DONE;
}

/* Notes: a hash of each grain of the pieces that were last checked whole, so that a window need hash little more than
 * itself. They take up to 34 MB for the process. Threads share them without a lock: each hash is mixed with the name of
 * its piece, so a note that is half overwritten only fails to match, and the piece is checked whole again.
 */
static volatile uint64_t note_names[SETS][WAYS];
static volatile uint64_t note_hashes[SETS][WAYS][PIECE / GRAIN];
static volatile uint8_t note_turns[SETS];

static int hashes_match(volatile uint64_t *noted, uint64_t name, uint8_t *piece, int64_t low, int64_t high) {
    for (; low < high; low += GRAIN) {
        if (noted[low / GRAIN] != (name ^ hash_of(piece + low, least(GRAIN, high - low)))) {
            return 0;
        }
    }
    return 1;
}

/* Copies those of a read's bytes that lie in the piece from `first`, which has this checksum. */
static int copy_from_piece(const Read *read, int64_t first, uint64_t checksum, const Work *work) {
    int64_t size = least(PIECE, read->last - first);
    int64_t start = read->start > first ? read->start - first : 0;
    int64_t stop = least(read->stop - first, size);
    uint64_t name = checksum ^ work->salt;
    size_t set = name % SETS;
    uint8_t *piece = work->scratch;
    int way = 0;
    while (way < WAYS && note_names[set][way] != name) {
        way++;
    }
    int64_t low = start / GRAIN * GRAIN;
    int64_t high = least((stop + GRAIN - 1) / GRAIN * GRAIN, size);
    if (way == WAYS || fetch(read, first + low, &(Run){piece + low, high - low}, 1) ||
        !hashes_match(note_hashes[set][way], name, piece, low, high)) {
        int status = fetch(read, first, &(Run){piece, size}, 1);
        if (status || hash_of(piece, size) != checksum) {
            return status ? status : ALTERED;
        }
        /* A large window is often its piece's only one. So the piece is named now, and noted if it comes again. */
        int is_noted = way < WAYS || stop - start < LARGE_WINDOW;
        way = way < WAYS ? way : note_turns[set]++ % WAYS;
        for (low = 0; is_noted && low < size; low += GRAIN) {
            note_hashes[set][way][low / GRAIN] = name ^ hash_of(piece + low, least(GRAIN, size - low));
        }
        note_names[set][way] = name;
    }
    memcpy(read->out + (first + start - read->start), piece + start, stop - start);
    return DONE;
}

/* For a read that wants all of its pieces, but for up to SLACK bytes at either end. */
static int copy_pieces(const Read *read, const Work *work) {
    int64_t wanted = read->stop - read->start;
    Run lead = {work->scratch, read->start - read->first};
    Run tail = {work->scratch + SLACK, read->last - read->stop};
    int status = fetch(read, read->first, (Run[]){lead, {read->out, wanted}, tail}, 3);
    const uint64_t *checksum = read->checksums;
    for (int64_t done = 0; !status && done < wanted; lead = NOTHING) {
        Run body = {read->out + done, least(PIECE - lead.size, wanted - done)};
        done += body.size;
        status = hash(lead, body, done < wanted ? NOTHING : tail) == *checksum++ ? DONE : ALTERED;
    }
    return status;
}

static int copy_read(Read read, const Work *work) {
    int64_t size = read.last - read.first;
    int status;
    if (size <= SLACK && size > read.stop - read.start) { /* one hash of it all is faster than three */
        status = fetch(&read, read.first, &(Run){work->scratch, size}, 1);
        if (status || hash_of(work->scratch, size) != *read.checksums) {
            return status ? status : ALTERED;
        }
        memcpy(read.out, work->scratch + (read.start - read.first), read.stop - read.start);
        return DONE;
    }
    if (read.start - read.first > SLACK) {
        status = copy_from_piece(&read, read.first, *read.checksums++, work);
        read.first += PIECE;
        if (status || read.stop <= read.first) {
            return status;
        }
        read.out += read.first - read.start;
        read.start = read.first;
    }
    if (read.last - read.stop <= SLACK) {
        return copy_pieces(&read, work);
    }
    int64_t whole = (read.last - read.first - 1) / PIECE;
    Read before = read;
    before.stop = before.last = read.first + whole * PIECE;
    status = whole ? copy_pieces(&before, work) : DONE;
    return status ? status : copy_from_piece(&read, before.last, read.checksums[whole], work);
}

/* A mapping gives SIGBUS where its file has been cut, or its disk fails. Inside a copy, that ends the copy. */
static __thread sigjmp_buf *volatile escape;
static struct sigaction earlier;

static void on_bus_error(int number, siginfo_t *about, void *context) {
    (void)context;
    if (escape && about->si_code > 0) {
        siglongjmp(*escape, 1);
    }
    struct sigaction theirs = earlier;
    earlier = (struct sigaction){.sa_handler = SIG_DFL}; /* theirs may hand it back to us */
    sigaction(number, &theirs, NULL);
    raise(number);
}

/* For every copy, as torch's workers and faulthandler put in handlers of their own at any time. */
static void guard_mappings(void) {
    struct sigaction now;
    if (!sigaction(SIGBUS, NULL, &now) && now.sa_sigaction != on_bus_error) {
        struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_NODEFER};
        sigaction(SIGBUS, &ours, &earlier);
    }
}

/* Has the processor load those of a read's bytes that are from `low` to `high` past its start. */
static void ask_for(const Read *read, int64_t low, int64_t high) {
    high = least(least(read->stop, read->start + high), read->memory.size);
    for (int64_t at = (read->start + low) / 64 * 64; at < high; at += 64) {
        __builtin_prefetch(read->memory.bytes + at);
    }
}

static int copy_reads(const Read *reads, Py_ssize_t count, const Work *work, volatile Py_ssize_t *done) {
    sigjmp_buf here;
    if (sigsetjmp(here, 0)) {
        escape = NULL;
        return CUT;
    }
    escape = &here;
    int status = DONE;
    while (*done < count) {
        if (*done + 1 < count) {
            ask_for(reads + *done + 1, ASKED_FIRST, SLACK);
        }
        if ((status = copy_read(reads[*done], work))) {
            break;
        }
        ++*done;
    }
    escape = NULL;
    return status;
}

/* An entry of the list of files. */
typedef struct {
    int64_t number, shift;
    int descriptor;
    Run memory;
} File;

/* FAILED means that an exception is set. */
static int look_up(File *file, PyObject *files, int64_t number) {
    if (number >= PyList_Size(files)) {
        return MISPLACED;
    }
    PyObject *entry = PyList_GetItem(files, number);
    if (entry == Py_None) {
        return NOT_OPEN;
    }
    PyObject *content = PyTuple_GetItem(entry, 0), *moved = content ? PyTuple_GetItem(entry, 1) : NULL;
    *file = (File){number, moved ? PyLong_AsLongLong(moved) : -1, -1, NOTHING};
    if (file->shift == -1 && PyErr_Occurred()) {
        return FAILED;
    }
    if (PyCapsule_CheckExact(content)) {
        Run *mapping = PyCapsule_GetPointer(content, MAPPING);
        file->memory = mapping ? *mapping : NOTHING;
    } else if (PyBytes_Check(content)) {
        file->memory = (Run){(uint8_t *)PyBytes_AsString(content), PyBytes_Size(content)};
    } else {
        file->descriptor = (int)PyLong_AsLong(content);
    }
    return !file->memory.bytes && PyErr_Occurred() ? FAILED : DONE;
}

/* What one call has been given, and the files that it has looked up. */
typedef struct {
    Py_buffer copies, sums, out;
    PyObject *files;
    File known[KNOWN_FILES];
} Given;

/* Takes up one of the copies, whose seven numbers lie `stride` apart. */
static int take_up(Read *read, const int64_t *copy, Py_ssize_t stride, Given *given) {
    int64_t number = copy[0], start = copy[stride], stop = copy[2 * stride], place = copy[3 * stride];
    int64_t first = copy[4 * stride], last = copy[5 * stride], piece = copy[6 * stride];
    if (number < 0 || first < 0 || start < first || stop <= start || last < stop ||
        last > LARGEST || start - first >= PIECE || (last - first - 1) / PIECE != (stop - first - 1) / PIECE ||
        place < 0 || place > given->out.len - (stop - start) || piece < 0 ||
        piece >= given->sums.len / 8 - (last - first - 1) / PIECE) {
        return MISPLACED;
    }
    File *file = given->known + number % KNOWN_FILES;
    int status = file->number == number ? DONE : look_up(file, given->files, number);
    if (status) {
        return status;
    }
    int64_t shift = file->shift;
    if (shift < -first || shift > LARGEST) {
        return MISPLACED;
    }
    *read = (Read){file->descriptor, file->memory, start + shift, stop + shift, first + shift, last + shift,
                   (const uint64_t *)given->sums.buf + piece, (uint8_t *)given->out.buf + place};
    /* The reads of a step lie far apart. Asked for together, their cache misses overlap. */
    ask_for(read, -least(start - first, 128), ASKED_FIRST);
    __builtin_prefetch(read->checksums);
    return DONE;
}

PyObject *copy(PyObject *module, PyObject *arguments) {
    (void)module;
    Given given;
    Py_ssize_t begin, end;
    unsigned long long salt;
    if (!PyArg_ParseTuple(arguments, "y*nnO!y*w*K", &given.copies, &begin, &end, &PyList_Type, &given.files,
                          &given.sums, &given.out, &salt)) {
        return NULL;
    }
    for (int at = 0; at < KNOWN_FILES; at++) {
        given.known[at].number = -1;
    }
    const int64_t *copies = given.copies.buf;
    Py_ssize_t stride = given.copies.len / (7 * 8), count = 0;
    volatile Py_ssize_t done = 0;
    uint8_t *memory = NULL;
    int status = DONE;
    if (begin < 0 || begin > end || end > stride || (stride && ((uintptr_t)copies % 8 || (uintptr_t)given.sums.buf % 8))) {
        PyErr_SetString(PyExc_ValueError, "There are no such copies.");
    } else if (!(memory = malloc((end - begin) * sizeof(Read) + 64 + PIECE))) {
        PyErr_NoMemory();
    } else {
        Read *reads = (Read *)memory;
        uint8_t *spare = (uint8_t *)(reads + (end - begin));
        Work work = {salt, spare + -(uintptr_t)spare % 64};
        int is_mapped = 0;
        for (; count < end - begin; count++) {
            if ((status = take_up(reads + count, copies + begin + count, stride, &given))) {
                break;
            }
            is_mapped |= reads[count].descriptor < 0;
        }
        if (count && status != FAILED) {
            if (is_mapped) {
                guard_mappings();
            }
            int found;
            Py_BEGIN_ALLOW_THREADS
            found = copy_reads(reads, count, &work, &done);
            Py_END_ALLOW_THREADS
            status = found ? found : status;
            if (found == FAILED) {
                PyErr_SetFromErrno(PyExc_OSError);
            }
        }
    }
    free(memory);
    PyBuffer_Release(&given.copies);
    PyBuffer_Release(&given.sums);
    PyBuffer_Release(&given.out);
    return PyErr_Occurred() ? NULL : Py_BuildValue("in", status, begin + done);
}

static void unmap(PyObject *capsule) {
    Run *mapping = PyCapsule_GetPointer(capsule, MAPPING);
    munmap(mapping->bytes, mapping->size);
    free(mapping);
}

PyObject *map(PyObject *module, PyObject *number) {
    (void)module;
    struct stat about;
    int descriptor = PyObject_AsFileDescriptor(number);
    if (descriptor < 0) {
        return NULL;
    }
    Run *mapping = malloc(sizeof *mapping);
    if (mapping && !fstat(descriptor, &about) && about.st_size > 0) {
        *mapping = (Run){mmap(NULL, about.st_size, PROT_READ, MAP_SHARED, descriptor, 0), about.st_size};
        if (mapping->bytes != MAP_FAILED) {
            return PyCapsule_New(mapping, MAPPING, unmap);
        }
    }
    free(mapping);
    Py_RETURN_NONE;
}
