"""`mix`: one stream that draws by weight from several, each with its own transforms."""

from collections.abc import Mapping, Sequence

from tarlake.errors import InputError, whole_number
from tarlake.readers.batches.merging import Merger
from tarlake.readers.batches.stages import Pipeline
from tarlake.readers.order.steps import Place
from tarlake.readers.streams.alternation import Alternation, Turns
from tarlake.readers.streams.description import Loops
from tarlake.readers.streams.epochs import BEFORE_ALL
from tarlake.readers.streams.mixing import common_pace
from tarlake.readers.streams.resumable_mix import ResumableMix
from tarlake.readers.streams.stream import Stream, epochs_of, made_of
from tarlake.readers.streams.weights import checked


def mix(
    streams: Sequence[Stream],
    weights: Sequence[float] | Mapping[int, Sequence[float]] | None = None,
    examples: int | None = None,
    seed: int = 0,
    *,
    same_tokenizer: bool = True,
    alternate: bool = False,
) -> Stream:
    """One stream that draws from several, each with its own transforms. `__source__` tells which.

    A source that runs out starts again in a new order. A field that a source lacks is zero there, or None in
    a list. A mask that it had no need of is true. Building the mix reads one example of each source, to check
    that their batches can be stacked.

    Args:
        streams: They agree on batch size, rank and world size. Where they have got to does not matter.
        weights: Each one's share of the examples, in any unit. By default, their lengths. A dict has such
            lists by the count of examples that all ranks have received over all epochs, from 0.
        examples: The length of an epoch, across all ranks. By default, the sum of their lengths.
        seed: Changes the order of every source.
        same_tokenizer: Whether to refuse datasets whose stored tokenizers differ.
        alternate: Whether each step comes from one source, whose batch stays as it is. Then shapes and
            fields may differ between steps, and a state resumes only on the same global batch.
    """
    sources = tuple(source.rewound(BEFORE_ALL) for source in epochs_of("mix", streams))
    if any(isinstance(source, Alternation) for source in sources):
        raise InputError(
            "A mix with alternate=True cannot be inside another. Give its streams to the outer one."
        )
    pace = common_pace(sources)
    formats = {source.pipeline.gives_tensors for source in sources}
    if len(formats) > 1:
        raise InputError("The streams of a mix must agree on `format`. Call `stream` with the same one.")
    shares = checked([source.length for source in sources] if weights is None else weights, len(sources))
    used = {at: source for at, source in enumerate(sources) if any(own[at] for _, own in shares)}
    if empty := [at for at, source in used.items() if not source.length]:
        raise InputError(
            f"Source {empty[0]} of the mix has no examples. Check its filter, or give it the weight 0."
        )
    length = sum(source.length for source in used.values()) if examples is None else examples
    length = whole_number("examples", length, 1, 2**37)
    seed = whole_number("seed", seed, 0, 2**64 - 1)
    samples = {at: (source.pipeline.layout, source.sample()) for at, source in used.items()}
    joiner = Turns.of(samples) if alternate else Merger.of(samples)
    loops = Loops.of_all("mix", [source.loops for source in used.values()])
    prefetch = max((source.prefetch for source in sources), key=[False, None, True].index)
    given = {"weights": weights, "examples": examples}
    epochs = (Alternation if alternate else ResumableMix)(
        pipeline=Pipeline(joiner.layout, formats.pop()),
        pace=pace,
        length=length,
        seed=seed,
        shuffle=True,
        lanes=sources[0].lanes,
        loops=loops,
        prefetch=prefetch,
        sources=sources,
        weights=shares,
        joiner=joiner,
        by_default=frozenset(name for name, value in given.items() if value is None),
    )
    if same_tokenizer and len(urls := list(epochs.tokenizers().values())) > 1:
        raise InputError(
            f"{urls[0]} and {urls[1]} were written with different tokenizers, so one id would stand for two "
            "things in the mix. Write them with the same --tokenizer. If you map their ids to one "
            "vocabulary, pass same_tokenizer=False."
        )
    return Stream(made_of(streams, epochs, Place(0, 0)))
