"""The masks of docs/format.md, written from that page with lists and Python's own integers."""

import math

import xxhash

from tests.support.order_oracle import hashed


def seed_of(transform, seed, epoch, example):
    salt = xxhash.xxh3_64_intdigest(f"{transform} 0".encode())
    return hashed(hashed(hashed(seed, epoch), 3, example), salt)


def ceil(a, b):
    return (a + b - 1) // b


def choose(s, n, k):
    return sorted(sorted(range(n), key=lambda i: hashed(s, i))[:k])


def random(s, n, ratio):
    return choose(s, n, math.floor(n * ratio))


def tube(s, frames, patches, ratio):
    return [frame * patches + patch for frame in range(frames) for patch in random(s, patches, ratio)]


def span(s, rows, ratio, length):
    k = math.floor(rows * ratio)
    m = ceil(k, length)
    slots = choose(s, rows - k + m, m)
    return [slots[i // length] + i - i // length for i in range(k)]


def block(s, frames, rows, columns, ratio):
    if not (k := math.floor(frames * rows * columns * ratio)):
        return []
    area = ceil(k, frames)
    least = min(columns, max(ceil(area, rows), math.isqrt((area - 1) // 2) + 1))
    most = max(least, min(columns, math.isqrt(2 * area)))
    width = least + hashed(s, 0) % (most - least + 1)
    top = hashed(s, 1) % (rows - ceil(area, width) + 1)
    left = hashed(s, 2) % (columns - width + 1)
    return sorted(
        (i % frames * rows + top + i // frames // width) * columns + left + i // frames % width
        for i in range(k)
    )
