"""Each entry of the gallery as one would write it in PyTorch, with a fused kernel if it has one."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Attention


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Causal, unless it has a mask. The fused kernel needs an axis for the batch."""
    mask = None if mask is None else mask[None]
    return F.scaled_dot_product_attention(q[None], k[None], v[None], mask, is_causal=mask is None)[
        0
    ]


def sliding_window(q: Tensor, k: Tensor, v: Tensor, window: int = 256) -> Tensor:
    seen = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool).tril().triu(1 - window)
    return attend(q, k, v, seen[None])


def alibi(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads, length, _ = q.shape
    slopes = 2.0 ** (-8.0 * torch.arange(1, heads + 1) / heads)
    ahead = (torch.arange(length) - torch.arange(length)[:, None]).float()
    return attend(q, k, v, slopes[:, None, None] * ahead.masked_fill(ahead > 0, -torch.inf))


def soft_cap(q: Tensor, k: Tensor, v: Tensor, cap: float = 50.0) -> Tensor:
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    scores = cap * torch.tanh(q @ k.mT / (cap * q.shape[-1] ** 0.5))
    return scores.softmax(-1) @ v


def packed_attention(q: Tensor, k: Tensor, v: Tensor, first: Tensor) -> Tensor:
    lengths = first.unique_consecutive(return_counts=True)[1].tolist()
    sequences = zip(*(x.split(lengths, 1) for x in (q, k, v)), strict=True)
    return torch.cat([attend(*sequence) for sequence in sequences], 1)


def paged_attention(q: Tensor, k: Tensor, v: Tensor, table: Tensor, length: Tensor) -> Tensor:
    k, v = (x[table].transpose(1, 2).flatten(2, 3) for x in (k, v))
    seen = torch.arange(k.shape[2]) < length[:, None, None, None]
    return F.scaled_dot_product_attention(q[:, :, None], k, v, seen)[:, :, 0]


def paged_write(cache: Tensor, k: Tensor, slot: Tensor) -> Tensor:
    real = (slot >= 0).nonzero()[:, 0]
    return cache.flatten(0, 1).index_copy(0, slot[real], k.index_select(0, real)).view_as(cache)


def neighbourhood_attention(q: Tensor, k: Tensor, v: Tensor, side: int = 7) -> Tensor:
    def around(extent: int) -> Tensor:
        first = (torch.arange(extent) - side // 2).clamp(0, extent - side)
        return first[:, None] + torch.arange(side)

    _, rows, columns, width = q.shape
    near = (around(rows)[:, None, :, None] * columns + around(columns)[:, None, :]).flatten()
    k, v = (x.flatten(1, 2).index_select(1, near).view(*q.shape[:3], -1, width) for x in (k, v))
    return ((q[..., None, :] @ k.mT / width**0.5).softmax(-1) @ v)[..., 0, :]


# Recurrences


def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.mT).tril() @ v


def selective_scan(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    decays, pushes = (delta[..., None] * a).exp(), (delta * x)[..., None] * b[:, :, None]
    h, ys = torch.zeros(decays.shape[1:]), []
    for decay, push, read in zip(decays, pushes, c[..., None], strict=True):
        h = decay * h + push
        ys.append(h @ read)
    return torch.stack(ys)[..., 0]


def complex_state_space(x: Tensor, radius: Tensor, angle: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """The projections are real products, which take half the work of complex ones."""
    turn, pushes = torch.polar(radius, angle), F.linear(x, b.transpose(0, 1).flatten(0, 1))
    h, *rest = torch.view_as_complex(pushes.unflatten(2, (-1, 2)))
    states = [h]
    for push in rest:
        states.append(torch.addcmul(push, turn, states[-1]))
    parts = torch.view_as_real(torch.stack(states)).flatten(2)
    return F.linear(parts, torch.stack([c[0], -c[1]], 2).flatten(1))


def gated_linear_attention(q: Tensor, k: Tensor, v: Tensor, gate: Tensor) -> Tensor:
    state, ys = torch.zeros(*k.shape[1:], v.shape[2]), []
    steps = zip(q[:, :, None], k[..., None], v[:, :, None], gate.sigmoid()[..., None], strict=True)
    for query, key, value, decay in steps:
        state = decay * state + key * value
        ys.append(query @ state)
    return torch.stack(ys)[:, :, 0]


def delta_rule(q: Tensor, k: Tensor, v: Tensor, rate: Tensor) -> Tensor:
    state, ys = torch.zeros(*k.shape[1:], v.shape[2]), []
    steps = zip(q[:, :, None], k[:, :, None], v[:, :, None], rate[..., None, None], strict=True)
    for query, key, value, step in steps:
        state = state + (step * key).mT * (value - key @ state)
        ys.append(query @ state)
    return torch.stack(ys)[:, :, 0]


def advantages(reward: Tensor, value: Tensor, gamma: float = 0.99, decay: float = 0.95) -> Tensor:
    errors = reward + gamma * F.pad(value[1:], (0, 0, 0, 1)) - value
    ys = [torch.zeros(reward.shape[1])]
    for error in reversed(errors.unbind()):
        ys.append(error + gamma * decay * ys[-1])
    return torch.stack(ys[:0:-1])


def long_recurrence(gate: Tensor, x: Tensor) -> Tensor:
    """A loop of a million steps would take a minute, so this is a parallel scan over pairs."""

    def solve(a: Tensor, b: Tensor) -> Tensor:
        if a.shape[1] == 1:
            return b
        if a.shape[1] % 2:
            return solve(F.pad(a, (0, 1)), F.pad(b, (0, 1)))[:, :-1]
        (a0, a1), (b0, b1) = (t.unflatten(1, (-1, 2)).unbind(2) for t in (a, b))
        odd = solve(a0 * a1, a1 * b0 + b1)
        return torch.stack([a0 * F.pad(odd, (1, -1)) + b0, odd], 2).flatten(1)

    gate = gate.sigmoid()
    return solve(1 - gate, gate * x)


def forward_substitution(lower: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(lower, b, upper=False)


# Chains


def hidden_markov(seen: Tensor, start: Tensor, moves: Tensor, emit: Tensor) -> Tensor:
    """Scaled probabilities make each step a matrix product, which is faster than `logsumexp`."""
    a, moves, scales = start.exp(), moves.exp(), []
    for chance in F.embedding(seen, emit).exp():
        a = a * chance
        scales.append(a.sum(1, keepdim=True))
        a = (a / scales[-1]) @ moves
    return torch.cat(scales, 1).log().sum(1)


def viterbi(seen: Tensor, start: Tensor, moves: Tensor, emit: Tensor) -> Tensor:
    first, *rest = F.embedding(seen, emit)
    a = start + first
    for score in rest:
        a = (a[:, :, None] + moves).max(1).values + score
    return a.max(1).values


def sinkhorn(s: Tensor, rounds: int = 20) -> Tensor:
    v = torch.zeros_like(s[:, :1])
    for _ in range(rounds):
        u = -(s + v).logsumexp(2, keepdim=True)
        v = -(s + u).logsumexp(1, keepdim=True)
    return (s + u + v).exp()


# Losses


def ctc(logits: Tensor, labels: Tensor) -> Tensor:
    frames, rows, _ = logits.shape
    lengths = [frames] * rows, [labels.shape[1]] * rows
    return F.ctc_loss(logits.log_softmax(-1), labels, *lengths, reduction="none")


def transducer(encoded: Tensor, predicted: Tensor, labels: Tensor) -> Tensor:
    scores = (encoded[:, :, None] + predicted[:, None]).log_softmax(-1)
    wait = scores[..., 0].unbind(1)
    emit = scores.gather(3, labels[:, None, :, None].expand(*scores.shape[:3], 1))[..., 0]
    a, *emitted = F.pad(emit.cumsum(2), (1, -1)).unbind(1)
    for waited, total in zip(wait, emitted, strict=False):
        a = total + (a + waited - total).logcumsumexp(1)
    return -(a + wait[-1])[:, -1]


def soft_dtw(a: Tensor, b: Tensor) -> Tensor:
    """One antidiagonal at a time, each indexed by its row."""
    cost = torch.cdist(a, b) ** 2
    rows, columns = cost.shape[1:]
    skewed = F.pad(cost, (0, rows), value=1e30).flatten(1)[:, :-rows]
    last, *diagonals = skewed.unflatten(1, (rows, rows + columns - 1)).unbind(2)
    before = torch.full_like(last, 1e30)
    for diagonal in diagonals:
        above = F.pad(last, (1, -1), value=1e30)
        before, last = above, diagonal - (-torch.stack([last, above, before])).logsumexp(0)
    return last[:, -1]


def crf(scores: Tensor, moves: Tensor) -> Tensor:
    a = torch.zeros(scores.shape[1:])
    for step in scores:
        a = (a[:, :, None] + moves).logsumexp(1) + step
    return a.logsumexp(1)


def linear_cross_entropy(x: Tensor, w: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(x, w), targets)


# Sparse


def sparse_product(starts: Tensor, row: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add(0, row, value[:, None] * x.index_select(0, column))


def graph_attention(
    starts: Tensor, row: Tensor, column: Tensor, to: Tensor, sender: Tensor, x: Tensor
) -> Tensor:
    s = F.leaky_relu(to.index_select(0, row) + sender.index_select(0, column), 0.2)
    top = torch.segment_reduce(s.detach(), "max", offsets=starts)
    e = (s - top.index_select(0, row)).exp()
    p = e / torch.zeros_like(to).index_add(0, row, e).index_select(0, row)
    return torch.zeros_like(x).index_add(0, row, p[..., None] * x.index_select(0, column))


def edge_softmax(row: Tensor, s: Tensor) -> Tensor:
    zeros = s.new_zeros(int(row.max()) + 1, s.shape[1])
    top = zeros.scatter_reduce(0, row[:, None].expand_as(s), s.detach(), "amax", include_self=False)
    e = (s - top.index_select(0, row)).exp()
    return e / zeros.index_add(0, row, e).index_select(0, row)


def segment_mean(starts: Tensor, row: Tensor, x: Tensor) -> Tensor:
    return torch.zeros(len(starts) - 1, x.shape[1]).index_add(0, row, x) / starts.diff()[:, None]


def embedding_bag(starts: Tensor, bag: Tensor, ids: Tensor, table: Tensor) -> Tensor:
    return F.embedding_bag(ids, table, starts, mode="sum", include_last_offset=True)


def edge_scores(row: Tensor, column: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return (a.index_select(0, row) * b.index_select(0, column)).sum(1)


# Experts


def grouped_experts(x: Tensor, w: Tensor, starts: Tensor, expert: Tensor) -> Tensor:
    groups = zip(x.split(starts.diff().tolist()), w, strict=True)
    return torch.cat([F.linear(rows, weight) for rows, weight in groups])


def adapters(x: Tensor, down: Tensor, up: Tensor, adapter: Tensor) -> Tensor:
    order = adapter.argsort()
    counts = adapter.bincount(minlength=len(down)).tolist()
    groups = zip(x.index_select(0, order).split(counts), down, up, strict=True)
    return torch.cat([rows @ a.T @ b.T for rows, a, b in groups]).index_select(0, order.argsort())


# Products


def matrix_chain(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return a @ b @ c


def bilinear_layer(a: Tensor, b: Tensor, w: Tensor) -> Tensor:
    return torch.einsum("ni,oij,nj->no", a, w, b)


def triangle_update(a: Tensor, ga: Tensor, b: Tensor, gb: Tensor) -> Tensor:
    return torch.einsum("ikc,jkc->ijc", ga.sigmoid() * a, gb.sigmoid() * b)


def int4_product(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
    nibbles = torch.stack([packed & 15, packed >> 4], 2).view(*scale.shape, -1)
    return F.linear(x, ((nibbles.float() - 8) * scale[..., None]).flatten(1))


def gptq_product(x: Tensor, packed: Tensor, zeros: Tensor, scale: Tensor) -> Tensor:
    shifts = torch.arange(0, 32, 4, dtype=torch.int32)
    nibbles = (packed[:, None] >> shifts[:, None] & 15).view(len(scale), -1, packed.shape[1])
    zeros = (zeros[..., None] >> shifts & 15).flatten(1) + 1
    return x @ ((nibbles - zeros[:, None]) * scale[:, None]).flatten(0, 1)


def codebook_product(x: Tensor, codes: Tensor, book: Tensor) -> Tensor:
    return F.linear(x, F.embedding(codes.int(), book).flatten(1))


# Images


def transposed_convolution(x: Tensor, w: Tensor) -> Tensor:
    return F.conv_transpose2d(x, w, stride=2)


def grid_sample(x: Tensor, at: Tensor) -> Tensor:
    grid = at * (2 / (torch.tensor(x.shape[2:]) - 1)) - 1
    return F.grid_sample(x, grid.flip(-1), align_corners=True)


def deformable_convolution(x: Tensor, offset: Tensor, w: Tensor) -> Tensor:
    pixels = torch.cartesian_prod(*map(torch.arange, x.shape[2:])).view(*x.shape[2:], 2)
    taps = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))[:, None, None]
    sampled = grid_sample(x, (offset + (pixels + taps)).flatten(1, 2))
    return F.conv2d(sampled.view(len(x), -1, *x.shape[2:]), w.flatten(1)[..., None, None])


def cost_volume(a: Tensor, b: Tensor, reach: int = 4) -> Tensor:
    b, (rows, columns), shifts = F.pad(b, [reach] * 4), a.shape[2:], range(2 * reach + 1)
    costs = [(a * b[..., r : r + rows, s : s + columns]).mean(1) for r in shifts for s in shifts]
    return torch.stack(costs, 1)


# Points


def chamfer(a: Tensor, b: Tensor) -> Tensor:
    gap = (a[:, :, None] - b[:, None]).square().sum(-1)
    return gap.min(2).values.mean(1) + gap.min(1).values.mean(1)


def nearest_points(a: Tensor, b: Tensor, k: int = 16) -> Tensor:
    """Only the chosen pairs are differentiated, which is much faster than all of `cdist`."""
    with torch.no_grad():
        near = torch.cdist(a, b).topk(k, largest=False).indices
    gap = (a[:, None] - F.embedding(near, b)).square().sum(2)
    return (1 - gap / gap.detach().amax(1, keepdim=True)).square().sum(1)


nearest_features = nearest_points


def kernel_sum(a: Tensor, b: Tensor, signal: Tensor) -> Tensor:
    return (-torch.cdist(a, b).square()).exp() @ signal


def edge_convolution(x: Tensor, near: Tensor, u: Tensor, w: Tensor) -> Tensor:
    ways = F.embedding(near, x) - x[:, None]
    return (F.linear(x, u)[:, None] + F.linear(ways, w)).tanh().mean(1)


def hash_grid(at: Tensor, cells: Tensor, table: Tensor) -> Tensor:
    levels, entries, _ = table.shape
    place = at[:, None] * cells[:, None]
    cell = place.detach().floor()
    primes, far = torch.tensor([[1], [2654435761], [805459861]]), place - cell
    i, j, k = (torch.stack([cell, cell + 1], 3).long() * primes).unbind(2)
    u, v, w = torch.stack([1 - far, far], 3).unbind(2)
    hashes = i[..., None, None] ^ j[..., None, :, None] ^ k[..., None, None, :]
    rows = hashes.flatten(2) % entries + torch.arange(levels)[:, None] * entries
    shares = (u[..., None, None] * v[..., None, :, None] * w[..., None, None, :]).flatten(2)
    features = table.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, -1)
    return (shares[..., None] * features).sum(2)


def splats(
    centre: Tensor, conic: Tensor, opacity: Tensor, colour: Tensor, side: int = 64
) -> Tensor:
    u = torch.arange(side)[:, None, None] - centre[:, 0]
    v = torch.arange(side)[:, None] - centre[:, 1]
    power = -0.5 * (conic[:, 0] * u * u + conic[:, 2] * v * v) - conic[:, 1] * u * v
    alpha = opacity * power.exp()
    light = F.pad(1 - alpha, (1, -1), value=1.0).cumprod(-1)
    return (light * alpha) @ colour
