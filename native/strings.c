/* `strings.append_in_python`. A step's keys cost as much as its small records do. */
#include "native.h"

static int append_all(PyObject *list, Py_buffer *text, Py_buffer *starts, Py_buffer *slots) {
    const int64_t *start = starts->buf, *slot = slots->buf;
    Py_ssize_t count = slots->len / 8;
    for (Py_ssize_t at = 0; at < count; at++) {
        if (slot[at] < 0 || slot[at] >= starts->len / 8 - 1) {
            return -1;
        }
        __builtin_prefetch(start + slot[at]); /* so that the cache misses overlap */
    }
    for (Py_ssize_t at = 0; at < count; at++) {
        const int64_t *own = start + slot[at];
        if (own[0] < 0 || own[1] < own[0] || own[1] > text->len) {
            return -1;
        }
        __builtin_prefetch((const char *)text->buf + own[0]);
    }
    for (Py_ssize_t at = 0; at < count; at++) {
        const int64_t *own = start + slot[at];
        PyObject *string = PyUnicode_DecodeUTF8((const char *)text->buf + own[0], own[1] - own[0], NULL);
        int fails = !string || PyList_Append(list, string);
        Py_XDECREF(string);
        if (fails) {
            return -1;
        }
    }
    return 0;
}

PyObject *append_strings(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *list;
    Py_buffer text, starts, slots;
    if (!PyArg_ParseTuple(arguments, "O!y*y*y*", &PyList_Type, &list, &text, &starts, &slots)) {
        return NULL;
    }
    if (append_all(list, &text, &starts, &slots) && !PyErr_Occurred()) {
        PyErr_SetString(PyExc_IndexError, "A string lies outside its text.");
    }
    PyBuffer_Release(&text);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&slots);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
