"""The order of an epoch and of a mix, written from docs/format.md with lists and Python's own integers."""

import math

WORD = 2**64


def scramble(x):
    x = (x + 0x9E3779B97F4A7C15) % WORD
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def hashed(*numbers):
    state = 0
    for number in numbers:
        state = scramble(state ^ number)
    return state


def permute(x, n, key):
    side = max(4, math.isqrt(n - 1) + 1)
    while True:
        left, right = divmod(x, side)
        for turn in range(6):
            left, right = right, (left + ((scramble(key ^ (right + (turn << 32))) >> 32) * side >> 32)) % side
        x = left * side + right
        if x < n:
            return x


def epoch_order(count, block, lanes, key):
    blocks = [list(range(start, min(start + block, count))) for start in range(0, count, block)]
    full = len(blocks) - 1
    slots = [blocks[permute(j, full, hashed(key, 1))] for j in range(full)]
    slots.insert(hashed(key, 0) % len(blocks), blocks[-1])
    layout = [(example, slot // 4) for slot, examples in enumerate(slots) for example in examples]
    order, start = [None] * count, 0
    for lane in range(lanes):
        spots = range(start, start := start + count // lanes + (lane < count % lanes))
        shuffled = []
        for group in sorted({layout[spot][1] for spot in spots}):
            own = [spot for spot in spots if layout[spot][1] == group]
            shuffled += [
                layout[own[permute(i, len(own), hashed(key, 2, own[0]))]][0] for i in range(len(own))
            ]
        order[lane::lanes] = shuffled
    return order


def mix_order(weights, lengths, lanes, seed, count):
    """For each of the first `count` positions: its source, and the pass and position there."""
    primes = [2, 3, 7, 13, 19, 29, 31, 41, 43, 53, 59, 71]
    drawn = {source: [] for source, weight in enumerate(weights) if weight}
    for position in range(count + int(40 * lanes / min(filter(None, weights)) * sum(weights))):
        (turn, lane), sources, node, depth = divmod(position, lanes), list(drawn), 1, 0
        while len(sources) > 1:
            first = sources[: len(sources) // 2]
            share = round(
                math.fsum(weights[s] for s in first) / math.fsum(weights[s] for s in sources) * 2**26
            )
            phase = (lane * math.isqrt(primes[depth] << 128) + hashed(seed, node)) % WORD >> 38
            before, after = ((t * share + phase) >> 26 for t in (turn, turn + 1))
            if after > before:
                turn, sources, node = before, first, 2 * node
            else:
                turn, sources, node = turn - before, sources[len(first) :], 2 * node + 1
            depth += 1
        drawn[sources[0]].append((position, turn * lanes + lane))
    result = {}
    for source, draws in drawn.items():
        n = lengths[source]
        spare = iter(sorted(ticket for place, (_, ticket) in enumerate(draws) if ticket // n != place // n))
        for place, (position, ticket) in enumerate(draws):
            result[position] = (source, *divmod(ticket if ticket // n == place // n else next(spare), n))
    return [result[position] for position in range(count)]


def share(step, rank, ranks, lanes):
    """The positions of a shuffled step that one rank takes."""
    if lanes % ranks == 0:
        return [position for position in step if position % ranks == rank]
    spread = next(n for n in range(1, 2 * lanes + 1) if 100 * n >= 63 * lanes and math.gcd(n, lanes) == 1)
    ordered = sorted(step, key=lambda position: position % lanes * spread % lanes)
    each, extra = divmod(len(step), ranks)
    return ordered[rank * each + min(rank, extra) :][: each + (rank < extra)]
