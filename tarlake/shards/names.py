"""Keys and field names that GNU tar, `webdataset` and Hugging Face `datasets` all read alike."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from tarlake.errors import InputError

MAX_COMPONENT_BYTES = 255  # the longest file name that tar can extract
_MAX_KEY_BYTES = 1024
_MAX_EXTENSION = 100

is_plain_key = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,149}").fullmatch
_are_plain_lines = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9_-]{0,149}+\n)*+").fullmatch
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_EXTENSION = re.compile(r"[\w+=@#-]+(\.[\w+=@#-]+)*")
_PICKLES = {"pkl", "pickle", "pyd", "pth", "pt"}
_DECOMPRESSED_BY_SOME = {"bz2", "xz", "zst", "lz4"}


def are_plain_keys(keys: list[str]) -> bool:
    """`is_plain_key` of them all, in one match."""
    lines = "\n".join(keys) + "\n"
    return lines.count("\n") == len(keys) and _are_plain_lines(lines) is not None


def check_key(key: object, longest_extension: int) -> None:
    """Refuse a key that a reader would split wrongly or skip, or that tar could not extract safely."""
    if not isinstance(key, str):
        raise InputError(f"The key {key!r} is not text. Pass a str, such as f'{{number:09d}}'.")
    if is_plain_key(key):
        return
    parts = key.split("/")
    if _UNPRINTABLE.search(key) or "\\" in key:
        fault = "has a control character or a backslash"
    elif not all(parts) or ".." in parts or re.match(r"[A-Za-z]:/", key):
        fault = "is empty, is not a relative path, or would leave its folder on extraction"
    elif "." in parts[-1]:
        fault = "has a dot in its last part, where WebDataset would take the key to end"
    elif any(part.startswith((".", "__")) for part in parts):
        fault = "has a part that starts with '.' or '__', which some readers skip"
    elif (
        len(key.encode()) > _MAX_KEY_BYTES
        or len(parts[-1].encode()) + 1 + longest_extension > MAX_COMPONENT_BYTES
        or any(len(part.encode()) > MAX_COMPONENT_BYTES for part in parts)
    ):
        fault = (
            f"is too long to extract: a file name may have {MAX_COMPONENT_BYTES} bytes with its extension, "
            f"and a key {_MAX_KEY_BYTES:,}"
        )
    else:
        return
    shown = key if len(key) <= 80 else key[:77] + "..."
    raise InputError(f"The key {shown!r} {fault}. Choose another, and keep this name as metadata.")


def split_field(label: object) -> tuple[str, str]:
    """A field's name and its members' extension: `Left.JPG` gives `Left` and `left.jpg`."""
    if (
        not isinstance(label, str)
        or not _EXTENSION.fullmatch(label)
        or len(label.lower().encode()) > _MAX_EXTENSION
    ):
        raise InputError(
            f"{label!r} cannot name a field. Use up to {_MAX_EXTENSION} letters, digits, '_', '-' and "
            "inner dots, ending in the codec's suffix, as in 'frames.npy' or 'txt'."
        )
    if label.startswith("__"):
        raise InputError(f"The field {label!r} starts with '__', which is reserved. Rename or remove it.")
    extension = label.lower()
    suffix = codec_suffix(extension)
    if suffix in _PICKLES:
        raise InputError(
            f"The field {label!r} would be unpickled by other readers, which runs code. "
            "Store arrays as '.npy' and other values as '.json'."
        )
    if suffix in _DECOMPRESSED_BY_SOME or suffix == "gz":
        raise InputError(
            f"The field {label!r} would be decompressed by some readers and not by others. "
            "Use a suffix such as '.txt.gz', or '.bin' to keep the bytes as they are."
        )
    return plain_text(short_name(label)), extension


def short_name(label: str) -> str:
    """A label less a final `.gz`, and then less its last suffix if anything remains."""
    stem = label[:-3] if label.lower().endswith(".gz") else label
    return stem.rpartition(".")[0] or stem or label


def split_member(path: str) -> tuple[str, str]:
    """WebDataset's key and lower-case extension of a file. The extension is empty if there is none."""
    folder, slash, name = path.rpartition("/")
    stem, _, extension = name.partition(".")
    return folder + slash + stem, extension.lower()


def field_names(extensions: Collection[str], settled: Mapping[str, str]) -> dict[str, str]:
    """The name of the field of each extension that another tool chose. Those in `settled` keep theirs.

    Extensions whose names would clash are their own names.
    """
    every = {*extensions, *settled}
    claims = Counter(map(short_name, every))

    def name_of(extension: str) -> str:
        short = short_name(extension)
        is_taken = claims[short] > 1 or short in every or short in settled.values()
        return extension if is_taken else short

    return {extension: settled.get(extension) or name_of(extension) for extension in extensions}


def printable(name: str) -> str:
    """A file's name as valid Unicode: bytes that are not UTF-8 become escapes, such as `\\xe9`."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def plain_text(text: str) -> str:
    """The characters of a subclass of str, such as NumPy's or an enum, which may encode otherwise."""
    return str.__str__(text)


def codec_suffix(extension: str) -> str:
    """The part of a lower-case extension that picks the codec: `txt` for `caption.txt.gz`."""
    return extension.removesuffix(".gz").rpartition(".")[2]
