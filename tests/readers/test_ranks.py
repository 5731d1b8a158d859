import tarlake
from tests.support import stored
from tests.support.ranks import run_job
from tests.support.reading import write_numbers


def together(steps):
    return [sorted(example for own in step for example in own) for step in steps]


def test_real_ranks_with_workers_stay_in_step_on_one_shard_and_on_uneven_ones(tmp_path, bucket):
    write_numbers(f"{bucket}/one", 41)
    for first, stop in [(0, 1), (1, 30), (30, 32), (32, 40), (40, 57)]:
        write_numbers(f"{bucket}/five", stop - first, first=first, mode="append")
    assert [len(stored.manifest(f"{bucket}/{name}")["shards"]) for name in ("one", "five")] == [1, 5]
    logs = run_job(2, tmp_path, [f"{bucket}/one", f"{bucket}/five"], global_batch=8)
    for steps, count in zip(logs, (41, 57)):
        assert [list(map(len, step)) for step in steps] == [[4, 4]] * (count // 8) + [[1, 0]]
        assert sorted(number for step in together(steps) for number, _ in step) == list(range(count))


def test_a_job_killed_on_two_ranks_and_resumed_on_three_sees_what_an_unbroken_one_does(tmp_path, bucket):
    urls = [write_numbers(f"{bucket}/data", 200, shard_size="50KB").url]
    (unbroken,) = run_job(2, tmp_path / "unbroken", urls, 12, epochs=2)
    (before,) = run_job(2, tmp_path / "broken", urls, 12, epochs=2, kill_at=7)
    (after,) = run_job(3, tmp_path / "broken", urls, 12, epochs=2)
    assert [len(step) for step in after] == [2] * len(before) + [3] * (34 - 7)
    assert together(after) == together(unbroken)
    first_epoch = [sorted(batch["__index__"].tolist()) for batch in tarlake.open(urls[0]).stream(12)]
    assert [[number for number, _ in step] for step in together(after)[:17]] == first_epoch
