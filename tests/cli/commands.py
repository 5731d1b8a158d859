"""Runs commands in this process, and reads what they wrote with `tarfile` and NumPy alone."""

import io
import json
import subprocess
import sys
import tarfile

import fsspec
import numpy as np
import soundfile
from typer.testing import CliRunner

from tarlake.cli.app import app


def run(*arguments, status=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def info(url, *options):
    return json.loads(run("info", url, "--json", *options).stdout)


def read(url):
    filesystem, path = fsspec.core.url_to_fs(str(url))
    return filesystem.cat_file(path)


def records(url):
    """Each record's arrays by their extension, under its key."""
    found = {}
    for shard in info(url)["shards"]:
        with tarfile.open(fileobj=io.BytesIO(read(shard["url"]))) as tar:
            for member in tar:
                key, _, extension = member.name.partition(".")
                file = io.BytesIO(tar.extractfile(member).read())
                array = (
                    soundfile.read(file, dtype="float32")[0] if extension.endswith("flac") else np.load(file)
                )
                found.setdefault(key, {})[extension] = array
    return found


def tokens(url):
    return np.concatenate([record["tokens.npy"] for record in records(url).values()])


def characters(url):
    """The text of a dataset that was written with `char`."""
    vocabulary = json.loads(read(info(url)["assets"]["tokenizer.json"]["url"]))["characters"]
    return "".join(vocabulary[token] for token in tokens(url).tolist())


def files(url):
    filesystem, path = fsspec.core.url_to_fs(str(url))
    filesystem.invalidate_cache()
    return {name: filesystem.cat_file(name) for name in filesystem.find(path)}


def modules_after(*arguments):
    """The modules that a new interpreter has imported once the command has succeeded."""
    program = (
        "import sys; from tarlake.cli.app import app; "
        "assert not app(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())
