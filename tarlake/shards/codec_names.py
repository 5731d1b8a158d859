"""The codecs' names, apart from their code, so that reading a manifest needs no NumPy."""

NPY, FRAMES, TEXT, INT, JSON, MSGPACK, BYTES = "npy", "frames", "text", "int", "json", "msgpack", "bytes"
NPY_FILE, NPZ, TENBIN = "npy_file", "npz", "tenbin"  # only adopted shards have these

KNOWN = {NPY, FRAMES, TEXT, INT, JSON, MSGPACK, BYTES, NPY_FILE, NPZ, TENBIN}
