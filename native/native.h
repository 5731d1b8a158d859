#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "hash.h"

/* The fastest that this processor runs. */
extern Hash *hash;

PyObject *copy(PyObject *module, PyObject *arguments);
PyObject *map(PyObject *module, PyObject *descriptor);
PyObject *permute(PyObject *module, PyObject *arguments);
PyObject *shuffle(PyObject *module, PyObject *arguments);
PyObject *best_fit(PyObject *module, PyObject *arguments);
PyObject *number_rows(PyObject *module, PyObject *arguments);
PyObject *shift_pieces(PyObject *module, PyObject *arguments);
PyObject *to_rgb(PyObject *module, PyObject *arguments);
PyObject *strings(PyObject *module, PyObject *arguments);
PyObject *resize(PyObject *module, PyObject *arguments);
PyObject *mirror(PyObject *module, PyObject *arguments);
PyObject *jitter(PyObject *module, PyObject *arguments);
PyObject *to_floats(PyObject *module, PyObject *arguments);
PyObject *over_white(PyObject *module, PyObject *arguments);
PyObject *measure_jpeg(PyObject *module, PyObject *file);
PyObject *crop_jpeg(PyObject *module, PyObject *arguments);
