"""What a release has stored or exported must work in every later one."""

import importlib
import inspect
import json
import re
from pathlib import Path

import pytest
import typer.main

import tarlake
from tarlake import transforms
from tarlake.chess import vocabulary
from tarlake.cli.app import app
from tarlake.readers.streams.loader import Loader
from tarlake.readers.streams.zip import Zip
from tarlake.text.tokenizers import Tokenizer
from tests.cli.commands import run
from tests.support import kept, sources

SURFACE = Path(__file__).parent / "data" / "surface.txt"

# What tarlake's own pipelines and converters call, and the manual leaves out.
_INTERNAL = {"encode_batch", "encode_ended", "encode_many", "dump"}
_OF_ALL_TRANSFORMS = {name for name in vars(transforms.Transform) if name not in ("__call__", "batch")}
_SPECIAL = {"__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__"}


@pytest.mark.parametrize("name", sources.CONVERTERS)
def test_a_kept_dataset_opens_and_its_state_resumes_to_the_same_batches(name):
    run("verify", kept.FOLDER / name)
    saved = json.loads((kept.FOLDER / f"{name}.json").read_text())
    stream = kept.STREAMS[name](tarlake.open(kept.FOLDER / name))
    stream.load_state_dict(saved["state"])
    assert len(saved["batches"]) > 1
    assert kept.same(kept.rest_of(stream), saved["batches"])


def signature(value):
    """Without annotations, which may be reworded."""
    bare = [one.replace(annotation=one.empty) for one in inspect.signature(value).parameters.values()]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature([one for one in bare if one.name != "self"])))


def python_lines():
    names = {f"tarlake.{name}": getattr(tarlake, name) for name in tarlake.__all__}
    names |= {f"T.{name}": getattr(transforms, name) for name in transforms.__all__}
    for converter in sources.CONVERTERS:
        module = importlib.import_module(f"tarlake.writers.{converter}")
        names[f"{module.__name__}.write_{converter}"] = getattr(module, f"write_{converter}")
    names["tarlake.chess.vocabulary.uci"] = vocabulary.uci
    received = (
        tarlake.Dataset,
        tarlake.Stream,
        transforms.FastTokenizer,
        transforms.Context,
        transforms.Origin,
        transforms.Form,
        Loader,
        Zip,
        Tokenizer,
    )  # not built
    for name, value in (names | {kind.__name__: kind for kind in received[-3:]}).items():
        if not inspect.isclass(value):
            yield name + (signature(value) if callable(value) else "")
        elif issubclass(value, Exception):
            yield f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
        else:
            yield name + ("" if value in received else signature(value))
            own = {
                one for kind in value.__mro__ if kind.__module__.startswith("tarlake") for one in vars(kind)
            }
            fields = getattr(value, "__dataclass_fields__", {})
            if transforms.Transform in value.__mro__[1:]:
                own -= _OF_ALL_TRANSFORMS
            for member in sorted(own - _INTERNAL - fields.keys()):
                if member in _SPECIAL or not member.startswith("_"):
                    found = getattr(value, member)
                    yield f"{name}.{member}{signature(found) if callable(found) else ''}"


def command_lines(command, name):
    options = (f"{option}={one.default}" for one in command.params for option in one.opts)
    yield f"{name} {' '.join(options)}".strip()
    for word, below in getattr(command, "commands", {}).items():
        yield from command_lines(below, f"{name} {word}")


def surface():
    return [*python_lines(), *command_lines(typer.main.get_command(app), "$ tarlake")]


def test_the_public_names_and_flags_are_those_that_were_released():
    """A line of the file may gain a parameter at its end, and lines may be added. Nothing else may change."""
    assert surface() == SURFACE.read_text().splitlines()
