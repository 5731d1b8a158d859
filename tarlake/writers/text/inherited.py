"""The tokenizer that an append takes from its dataset."""

from tarlake.errors import InputError
from tarlake.manifests import versions
from tarlake.text import published, tokenizers
from tarlake.text.tokenizers import CharTokenizer, LimitedTokenizer, Tokenizer
from tarlake.writers.conversion import Conversion


def stored(job: Conversion, asset: str) -> bytes | None:
    file = job.base.assets.get(asset) if job.base else None
    return None if file is None else versions.read_checked(job.store, file)


def inherited(job: Conversion, name: str | None, limit: int | None) -> tuple[Tokenizer, int | None, bytes]:
    """The dataset's whole tokenizer, its limit and its asset. Raises if the user named others."""
    asset = stored(job, tokenizers.ASSET)
    if asset is None:
        raise InputError(f"{job.store} is not a text dataset: it has no tokenizer. Write to another place.")
    own = tokenizers.load(asset, stored(job, tokenizers.LIMIT_ASSET))
    own_limit = None
    if isinstance(own, LimitedTokenizer):
        own_limit = own.limit
        own = own.whole
    if name is not None and not (
        isinstance(own, CharTokenizer) if name == "char" else published.find(name).dump() == own.dump()
    ):
        raise InputError(
            f"{job.store} was written with another tokenizer than {name!r}, so their ids would not agree. "
            "Leave --tokenizer out to use the dataset's own, or use --mode overwrite."
        )
    if limit not in (None, own_limit):
        was = "without --vocab-size" if own_limit is None else f"with --vocab-size {own_limit}"
        raise InputError(f"{job.store} was written {was}. Leave it out to append, or use --mode overwrite.")
    return own, own_limit, asset


def whole_inherited(job: Conversion, name: str | None) -> tuple[Tokenizer, bytes]:
    """The dataset's tokenizer and its asset, for a converter that drops no ids."""
    tokenizer, limit, asset = inherited(job, name, None)
    if limit is not None:
        raise InputError(f"{job.store} was written with --vocab-size, which only `write text` keeps to.")
    return tokenizer, asset
