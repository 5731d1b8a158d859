"""The examples at the end of each command's `--help`."""

import typer

EXAMPLES = {
    "": [
        "demo",
        "adopt 'shards/{0000..0999}.tar' data",
        "info data",
        "--install-completion",
    ],
    "demo": ["demo", "demo samples"],
    "write": ["write text corpus.txt data --tokenizer char", "write files photos s3://bucket/photos"],
    "write text": [
        "write text corpus.txt data --tokenizer char",
        "write text 'parts/*.jsonl.zst' s3://bucket/web --column text --tokenizer gpt2",
    ],
    "write documents": [
        "write documents 'web/*.jsonl.zst' data --key id --meta quality --meta source",
        "write documents articles data --tokenizer hf:HuggingFaceTB/SmolLM2-135M",
    ],
    "write chat": ["write chat chats.jsonl data --tokenizer hf:HuggingFaceTB/SmolLM2-135M-Instruct"],
    "write table": [
        "write table train.parquet data",
        "write table labels.csv data --key id --file image=path",
    ],
    "write array": ["write array features.npy data --field features"],
    "write images": ["write images photos data --label-from-folder --max-side 256"],
    "write video": ["write video mnist_test_seq.npy data --sample-axis 1", "write video clips data --fps 8"],
    "write audio": ["write audio recordings data", "write audio features.npy data"],
    "write chess": ["write chess games.pgn.zst data --max-games 100000"],
    "write robot": ["write robot lerobot_folder data", "write robot lerobot_folder data --no-video"],
    "write well": ["write well datasets/active_matter data"],
    "write files": ["write files photos data", "write files photos data --meta label=json.class --last-dot"],
    "adopt": [
        "adopt 'shards/{0000..0999}.tar' data",
        "adopt 's3://bucket/train-*.tar' s3://bucket/train --meta json.width --meta label=cls",
    ],
    "delete": [
        "delete data clip-0042",
        "delete data --keys takedown.csv",
        'delete data --where "quality < 0.2"',
    ],
    "annotate": ["annotate data scores.csv", "annotate data episodes.parquet --on sequence"],
    "compact": ["compact data", "compact s3://bucket/name --shard-size 1GB"],
    "tag": ["tag data run-7", "tag data baseline --version 3", "tag data run-7 --remove", "tag data"],
    "restore": ["restore data 3", "restore data run-7"],
    "copy": ["copy data s3://bucket/name", "copy data english --where \"language = 'en'\" --select txt"],
    "ls": ["ls s3://bucket", "ls datasets --json"],
    "info": ["info data", "info s3://bucket/name --version 3 --json"],
    "log": ["log data", "log data --limit 5 --json"],
    "diff": ["diff data", "diff data 1 4"],
    "query": [
        'query data "SELECT label, count(*) FROM data GROUP BY label"',
        'query data "SELECT key FROM data WHERE width < 64" --csv',
    ],
    "show": ["show data", "show data clip-0042 --json", "show s3://bucket/name --html page.html --count 24"],
    "verify": ["verify data", "verify s3://bucket/name --quick"],
    "gc": ["gc data", "gc data --keep 2 --yes"],
    "urls": ["urls data", "urls data --version 1 --json"],
    "bench": [
        "bench data",
        "bench s3://bucket/name --batch-size 256 --workers 4",
        "bench text --windows 1025",
    ],
    "fit-fast": ["fit-fast data my_tokenizer --horizon 50"],
}


def epilog(command: str) -> str:
    # The first line keeps Click from filling the paragraph.
    return "\n".join(["\b", "Examples:", *(f"  tarlake {line}" for line in EXAMPLES[command])])


def attach(group: typer.Typer, prefix: str = "") -> None:
    """Give the group's commands their examples."""
    for command in group.registered_commands:
        assert command.callback is not None
        if (name := prefix + (command.name or command.callback.__name__)) in EXAMPLES:
            command.epilog = epilog(name)
