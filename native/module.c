/* The module `tarlake._native`. */
#include "native.h"

Hash *hash = hash_portable;

static PyMethodDef functions[] = {
    {"copy", copy, METH_VARARGS, "As `copying.copy_in_python`."},
    {"map", map, METH_O, "A file's content for `copy`, which needs no descriptor. None if it cannot be mapped."},
    {"permute", permute, METH_VARARGS, "As `order.permute_in_python`, in place."},
    {"shuffle", shuffle, METH_VARARGS, "As `Order.shuffle_in_python`, into one array."},
    {"best_fit", best_fit, METH_VARARGS, "As `packing.best_fit_in_python`, in place."},
    {"number_rows", number_rows, METH_VARARGS, "As `numbering.number_rows_in_python`."},
    {"shift_pieces", shift_pieces, METH_VARARGS, "As `pieces.shifted_in_python`, for int32 ids."},
    {"to_rgb", to_rgb, METH_VARARGS, "As `h264.to_rgb_in_python`."},
    {"strings", strings, METH_VARARGS, "As `strings.strings_in_python`."},
    {"resize", resize, METH_VARARGS, "As `pixels.resize_in_pillow`."},
    {"mirror", mirror, METH_VARARGS, "As `pixels.mirror_in_python`."},
    {"jitter", jitter, METH_VARARGS, "As `pixels.jitter_in_python`."},
    {"to_floats", to_floats, METH_VARARGS, "As `pixels.to_floats_in_python`."},
    {"over_white", over_white, METH_VARARGS, "Fills float32s with uint8s over 255, as NumPy divides them."},
    {"measure_jpeg", measure_jpeg, METH_O, "A JPEG's stored height, width and orientation. None if it is declined."},
    {"crop_jpeg", crop_jpeg, METH_VARARGS, "As `resize`, from a JPEG. False if it is declined."},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    const char *vectors = "portable";
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) {
        hash = hash_avx512f;
        vectors = "AVX-512";
    } else if (__builtin_cpu_supports("avx2")) {
        hash = hash_avx2;
        vectors = "AVX2";
    }
#endif
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "VECTORS", vectors)) {
        Py_CLEAR(module);
    }
    return module;
}
