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


def in_buckets(order, lengths, lanes, key, shuffle, window_turns=1024):
    """From an epoch's examples in their plain order."""
    count = len(order)
    turn = lanes * math.ceil(96 / lanes)
    run = turn * max(turns for turns in (1, 2, 4, 8) if turns == 1 or 8 * turns * turn <= count)
    most = count // 1024 if shuffle else 1
    pools = max(n for n in range(1, max(most, 1) + 1) if lanes % n == 0)
    starts = list(range(0, count - window_turns * turn + 1, window_turns * turn)) or [0]
    result = list(order)
    for window, (start, stop) in enumerate(zip(starts, [*starts[1:], count])):
        full = (stop - start) // run
        runs = hashed(key, 4, window)
        short = runs % (full + 1) if shuffle else full
        for pool in range(pools):
            weights = {
                i: lengths[i] * (1024 + shuffle * hashed(key, 5, i) % 32)
                for i in order[start + pool : stop : pools]
            }
            examples = sorted(weights, key=lambda i: -weights[i])
            each = run // pools
            last = examples[short * each :][: len(examples) - full * each]
            others = [i for i in examples if i not in last]
            slots = [permute(at, full, runs) if shuffle else at for at in range(full)]
            result[start + pool : stop : pools] = [
                i for slot in slots for i in others[slot * each :][:each]
            ] + last
    return result


def phases_order(plan, lengths, lanes, seed, count):
    """Like `mix_order`, for a dict of weights."""
    coming = [
        [(epoch, position) for epoch in range((count + 9 * lanes) // n + 1) for position in range(n)]
        for n in lengths
    ]
    result = []
    starts = sorted(plan)
    for start, stop in zip(starts, [*starts[1:], count]):
        firsts = [sum(epoch == own[0][0] for epoch, _ in own) for own in coming]
        shares = [weight / sum(plan[start]) for weight in plan[start]]
        draws = _numbers(shares, firsts, lengths, lanes, hashed(seed, start) if start else seed, stop - start)
        drawn = [(source, *coming[source][number]) for source, number in draws]
        gone = set(drawn)
        coming = [[one for one in own if (source, *one) not in gone] for source, own in enumerate(coming)]
        result += drawn
    return result


def mix_order(weights, lengths, lanes, seed, count):
    """For each of the first `count` positions: its source, and the pass and position there."""
    draws = _numbers(weights, lengths, lengths, lanes, seed, count)
    return [(source, *divmod(number, lengths[source])) for source, number in draws]


def _numbers(weights, firsts, lengths, lanes, seed, count):
    """Each position's source, and its number there. A source's first pass has `firsts` numbers."""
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
        passes = [
            max((n - firsts[source]) // lengths[source] + 1, 0) for n in range(2 * len(draws) + 9 * lanes)
        ]
        spare = iter(
            sorted(ticket for place, (_, ticket) in enumerate(draws) if passes[ticket] != passes[place])
        )
        for place, (position, ticket) in enumerate(draws):
            result[position] = source, ticket if passes[ticket] == passes[place] else next(spare)
    return [result[position] for position in range(count)]


def share(step, rank, ranks, lanes):
    """The positions of a shuffled step that one rank takes."""
    if lanes % ranks == 0:
        return [position for position in step if position % ranks == rank]
    spread = next(n for n in range(1, 2 * lanes + 1) if 100 * n >= 63 * lanes and math.gcd(n, lanes) == 1)
    ordered = sorted(step, key=lambda position: position % lanes * spread % lanes)
    each, extra = divmod(len(step), ranks)
    return ordered[rank * each + min(rank, extra) :][: each + (rank < extra)]
