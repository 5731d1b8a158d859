"""`restore`: an earlier version becomes the latest again."""

from msgspec.structs import replace

from tarlake.errors import DamageError
from tarlake.lake.operation import Options, Outcome, Url, writable
from tarlake.lake.revival import holding
from tarlake.manifests import commit, versions
from tarlake.manifests.model import Manifest
from tarlake.storage.store import Store
from tarlake.writers.ledger import Ledger
from tarlake.writers.transaction import Destination, Transaction, absent, files_of


def restore(url: Url, version: int | str, *, storage_options: Options = None) -> int:
    """Commit a new version that holds what an earlier one or a tag does, and give its number.

    No record is copied, and the tags stay. It also works where the latest manifest is damaged.
    """
    return perform(url, version, storage_options).version()


def perform(url: Url, version: int | str, options: Options) -> Outcome:
    store = writable(url, options)
    if not versions.latest(store):
        versions.load(store)
    transaction = Transaction(Destination(store, "overwrite", 0, None), {})
    notes = []

    def read(taken: int) -> Manifest:
        """The latest version. Of a damaged one it has just the number, and the last tags that are known."""
        try:
            latest = versions.read_latest(store, taken)
            assert latest is not None
            return latest
        except DamageError:
            number = max(versions.latest(store), taken)
        head = versions.last_readable(store, number)
        if head.version < number:
            notes.append(f"Version {number} is damaged, so the tags are those of version {head.version}.")
        lost = absent(store, list(head.tags.values()))
        tags = {name: tag for name, tag in head.tags.items() if tag not in lost}
        return replace(head, version=max(number, head.version), tags=tags, segments=())

    def follow(latest: Manifest) -> Manifest:
        old = holds.read(version, latest)
        _check_files(store, old)
        entry = commit.entry(transaction.change.id, "overwrite", old.records, old.commit.provenance)
        return replace(
            old,
            version=latest.version + 1,
            commit=replace(entry, restores=old.version),
            receipts=Ledger(store).receipts(old),
            tags=latest.tags,
        )

    try:
        with holding(store) as holds:
            manifest = transaction.publish([], follow, read)
    except BaseException:
        transaction.abandon()
        raise
    return Outcome(manifest, True, tuple(notes[-1:]))


def _check_files(store: Store, manifest: Manifest) -> None:
    if lost := absent(store, [*files_of(manifest.shards), *manifest.side_files]):
        raise DamageError(
            f"Version {manifest.version} cannot be restored: {store.name_of(lost[0].path)} is missing or "
            f"cut. {versions.restore_advice(store)}"
        )
