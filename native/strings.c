/* `strings.strings_in_python`. A step's keys cost as much as its small records do. */
#include "native.h"

static PyObject *outside(void) {
    PyErr_SetString(PyExc_IndexError, "A string lies outside its text.");
    return NULL;
}

static PyObject *list_of(Py_buffer *text, Py_buffer *starts, Py_buffer *slots) {
    const int64_t *start = starts->buf, *slot = slots->buf;
    Py_ssize_t count = slots->len / 8;
    for (Py_ssize_t at = 0; at < count; at++) {
        if (slot[at] < 0 || slot[at] >= starts->len / 8 - 1) {
            return outside();
        }
        __builtin_prefetch(start + slot[at]); /* so that the cache misses overlap */
    }
    for (Py_ssize_t at = 0; at < count; at++) {
        const int64_t *own = start + slot[at];
        if (own[0] < 0 || own[1] < own[0] || own[1] > text->len) {
            return outside();
        }
        __builtin_prefetch((const char *)text->buf + own[0]);
    }
    PyObject *list = PyList_New(count);
    for (Py_ssize_t at = 0; list && at < count; at++) {
        const int64_t *own = start + slot[at];
        PyObject *string = PyUnicode_DecodeUTF8((const char *)text->buf + own[0], own[1] - own[0], NULL);
        if (!string || PyList_SetItem(list, at, string)) {
            Py_CLEAR(list);
        }
    }
    return list;
}

PyObject *strings(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *kind;
    Py_buffer text, starts, slots;
    if (!PyArg_ParseTuple(arguments, "Oy*y*y*", &kind, &text, &starts, &slots)) {
        return NULL;
    }
    PyObject *list = list_of(&text, &starts, &slots);
    PyBuffer_Release(&text);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&slots);
    if (!list || kind == (PyObject *)&PyList_Type) {
        return list;
    }
    PyObject *result = PyObject_CallFunctionObjArgs(kind, list, NULL);
    Py_DECREF(list);
    return result;
}
