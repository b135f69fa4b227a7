"""Operators to differentiate, and finite differences to hold their gradients to."""

import numpy as np

import opweld as ow


def outputs_of(op, arguments, mutable):
    """The results, and then the new values of the `mut` arguments at those positions."""
    copies = [np.array(item) if i in mutable else item for i, item in enumerate(arguments)]
    answer = op(*copies)
    results = answer if isinstance(answer, tuple) else (answer,)
    results = [item for item in results if not any(item is copies[i] for i in mutable)]
    return [item for item in (*results, *(copies[i] for i in mutable)) if item.dtype.kind == "f"]


def is_float_tensor(item):
    return isinstance(item, np.ndarray) and item.dtype.kind == "f"


def as_tuple(answer):
    return answer if isinstance(answer, tuple) else (answer,)


def check_gradient(op, arguments, rng, mutable=(), tolerance=2e-6, directions=3):
    """Compare the gradient with central differences along random directions, for each tensor alone.

    Returns the gradient's own arguments.
    """
    seeds = [rng.standard_normal(item.shape) for item in outputs_of(op, arguments, mutable)]
    before = [np.copy(item) for item in arguments]
    gradients = as_tuple(ow.grad(op)(*arguments, *seeds))
    for old, new in zip(before, arguments, strict=True):
        np.testing.assert_array_equal(old, new)
    positions = [i for i, item in enumerate(arguments) if is_float_tensor(item) and item.ndim]

    def loss(position, step):
        moved = [item + step if i == position else item for i, item in enumerate(arguments)]
        outputs = outputs_of(op, moved, mutable)
        return sum((item * seed).sum() for item, seed in zip(outputs, seeds, strict=True))

    for position, gradient in zip(positions, gradients, strict=True):
        assert gradient.shape == arguments[position].shape
        for _ in range(directions):
            step = 1e-6 * rng.standard_normal(gradient.shape)
            expected = (loss(position, step) - loss(position, -step)) / 2e-6
            scale = 1 + np.sqrt((gradient * gradient).sum())
            actual = (gradient * step).sum() / 1e-6
            assert abs(actual - expected) <= tolerance * scale, (position, actual, expected)
    return [*arguments, *seeds]


def ints(*values):
    return np.int32(values)


# For each: its text after the name, and its arguments. A tuple is the shape of random floats.
MATRIX = "(x: f64[R, C]) -> (y: f64[R, C])"
VECTOR = "(x: f64[N]) -> (y: f64[N])"
CASES = {
    # Formulas and views
    "broadcast": (
        "(a: f64[A...], b: f64[A...]) -> (y: f64[A...]) { y[i...] = a[i...] * exp(b[i...]) }",
        [(3, 1, 4), (5, 1)],
    ),
    "unused": ("(x: f64[N], w: f64[M]) -> (y: f64[N]) { y[i] = 2 * x[i] }", [(5,), (3,)]),
    "two_results": (
        "(x: f64[N]) -> (y: f64[N], at: i64, s: f64) "
        "{ y[i] = sin(x[i]); at = argmax(i: x[i]); s = sum(i: y[i] * x[i]) }",
        [(7,)],
    ),
    "transposed": ("(x: f64[N, N]) -> (y: f64[N, N]) { y[i, j] = x[i, j] * x[j, i] }", [(5, 5)]),
    "diagonal": ("(x: f64[N, N]) -> (y: f64[N]) { y[i] = x[i, i] ** 2 + x[0, i] }", [(4, 4)]),
    "reshape": (
        "(x: f64[A, B, C]) -> (y: f64[C, A * B]) "
        "{ v = reshape(transpose(x, 1, 0, 2), C, -1); y[i, j] = tanh(v[i, j]) }",
        [(2, 3, 5)],
    ),
    "flatten": (
        "(x: f64[A, B]) -> (y: f64[A * B]) { v = reshape(x, -1); y[i] = v[i] ** 3 }",
        [(4, 3)],
    ),
    "parts": (
        f"{VECTOR} {{ y[0] = x[N - 1] ** 2; y[i in 1..N] = x[i - 1] * x[i]; y[2] *= x[0] }}",
        [(6,)],
    ),
    "in_place": (f"{VECTOR} {{ y[i] = exp(x[i]); y[i] = y[i] * y[N - 1 - i] }}", [(5,)]),
    "strided_store": (
        "(x: f64[N]) -> (y: f64[2 * N]) { y[2 * i] = x[i] ** 2; y[2 * i + 1] = y[2 * i] * x[i] }",
        [(5,)],
    ),
    "table": (
        "(x: f64[N]) -> (y: f64[N - 2]) { w = [0.25, 0.5, 0.25]; "
        "y[i] = silu(sum(k: w[k] * x[i + k])) }",
        [(9,)],
    ),
    # Reductions
    "product": (
        "(a: f64[M, K], b: f64[K, N], s: f64[K]) -> (y: f64[M, N]) "
        "{ y[m, n] = tanh(sum(k: a[m, k] * s[k] * b[k, n]) / K) }",
        [(9, 10), (10, 11), (10,)],
    ),
    "extremes": (
        "(x: f64[R, C]) -> (y: f64[R]) { y[r] = max(c: x[r, c]) * min(c: x[r, c] ** 2) }",
        [(4, 6)],
    ),
    "prod": (
        "(x: f64[R, C]) -> (y: f64[R]) { y[r] = prod(c: x[r, c]) + mean(c: x[r, c]) }",
        [(3, 5)],
    ),
    "nested": (
        "(x: f64[N, D], z: f64[M, D]) -> (y: f64[N]) "
        "{ y[n] = min(m: sqrt(sum(d: (x[n, d] - z[m, d]) ** 2))) }",
        [(5, 3), (4, 3)],
    ),
    "triangle": (f"{VECTOR} {{ y[i] = sum(j in 0..i + 1: x[j] * x[i - j]) }}", [(7,)]),
    "shifted_maximum": (
        f"{MATRIX} {{ top[r] = max(c: x[r, c]); y[r, c] = exp(x[r, c] - top[r]) }}",
        [(3, 5)],
    ),
    "crossed_maximum": (
        "(x: f64[N, N]) -> (y: f64[N, N]) { top[r] = max(c: x[r, c]); "
        "e[r, c] = exp(x[r, c] - top[r]); "
        "s[r] = sum(c: e[r, c]); y[r, c] = e[r, c] / s[c] }",
        [(4, 4)],
    ),
    "median": ("(x: f64[R, C]) -> (y: f64[R]) { y[r] = nth(c: exp(x[r, c]), C / 2) }", [(3, 7)]),
    # Windows
    "strided": (
        "(x: f64[N], w: f64[K], s: size, d: size) -> (y: f64[(N - d * (K - 1) - 1) / s + 1]) "
        "{ y[i] = sum(k: x[s * i + d * k] * w[k]) }",
        [(23,), (4,), 2, 3],
    ),
    "gaps": (
        "(x: f64[N], w: f64[2]) -> (y: f64[N / 5]) { "
        "y[i] = sum(k: x[5 * i + 1 - k + 2] ** 2 * w[k]) }",
        [(17,), (2,)],
    ),
    "upsample": ("(x: f64[N]) -> (y: f64[3 * N]) { y[i] = x[i / 3] ** 2 * (i % 3) }", [(4,)]),
    "tile": ("(x: f64[N]) -> (y: f64[2 * N + 1]) { y[i] = exp(x[i % N]) }", [(4,)]),
    "reflect": (
        f"{VECTOR} {{ y[i] = sum(k in -2..3: "
        f"x[min(max(i + k, -i - k), 2 * N - 2 - i - k)] ** 2) }}",
        [(11,)],
    ),
    "clamped_image": (
        f"{MATRIX} {{ y[r, c] = sum(p in -1..2, q in -1..2: "
        "sin(x[clamp(r + p, 0, R - 1), clamp(c + q, 0, C - 1)]) * (p + 3 * q)) }",
        [(6, 7)],
    ),
    "square_subscript": ("(x: f64[N]) -> (y: f64[3, 3]) { y[i, j] = x[i * j] ** 2 }", [(5,)]),
    # Gathers and scatters
    "lookup": (
        "(t: f64[V, D], id: i32[N]) -> (y: f64[N, D]) { y[n, d] = t[id[n], d] ** 2 }",
        [(4, 3), ints(1, 3, 1, 0, 1)],
    ),
    "interpolate": (
        "(t: f64[V], x: f64[N]) -> (y: f64[N]) { p[n] = (V - 1) * sigmoid(x[n]); "
        "k[n] = i32(p[n]); y[n] = t[k[n]] + (p[n] - floor(p[n])) * (t[k[n] + 1] - t[k[n]]) }",
        [(6,), (9,)],
    ),
    "picked_view": (
        "(x: f64[A, B], at: i32[N]) -> (y: f64[N]) { v = reshape(x, -1); y[n] = exp(v[at[n]]) }",
        [(2, 3), ints(5, 0, 5, 2)],
    ),
    "scatter": (
        "(x: f64[N], at: i32[N]) -> (y: f64[4]) { for n in 0..N { y[at[n]] = x[n] ** 2 } }",
        [(6,), ints(1, 3, 1, 0, 1, 3)],
    ),
    "scatter_product": (
        "(x: f64[N], at: i32[N]) -> (y: f64[4]) "
        "{ y[k] = 1; for n in 0..N { if at[n] >= 0 { y[at[n]] *= x[n] } } }",
        [(6,), ints(1, 3, 1, -1, 1, 3)],
    ),
    "pointer_chase": (
        "(x: f64[N], next: i32[N]) -> (y: f64) { p = next[0]; y = 1; "
        "for t in 0..5 { y = sin(y * x[p]); p = next[p] } }",
        [(4,), ints(2, 0, 3, 1)],
    ),
    # Branches and loops
    "branches": (
        f"{VECTOR} {{ for i in 0..N {{ t = x[i]; if t > 0.5 {{ t = t * t }} "
        "else if t < -0.5 { t = exp(t); y[i] = t } y[i] += t * x[i] } }",
        [(12,)],
    ),
    "scan": (
        "(x: f64[T, D], a: f64[D]) -> (y: f64[T, D]) { y[0, d] = x[0, d]; "
        "for t in 1..T { y[t, d] = tanh(a[d] * y[t - 1, d] + x[t, d]) } }",
        [(6, 3), (3,)],
    ),
    "backwards": (
        f"{VECTOR} {{ s = f64(1); for i in N - 1..-1 step -2 {{ s = s * x[i] + 1; "
        f"y[i] = s * s }} }}",
        [(7,)],
    ),
    "window_in_loop": (
        "(x: f64[N], w: f64[3]) -> (y: f64[N]) { y[i] = x[i]; "
        "for t in 3..N { y[t] += tanh(sum(k: w[k] * y[t - 3 + k])) } }",
        [(8,), (3,)],
    ),
    "cholesky": (
        "(x: f64[N, N]) -> (l: f64[N, N]) { for j in 0..N { "
        "l[j, j] = sqrt(20 + x[j, j] - sum(k in 0..j: l[j, k] ** 2)); "
        "for i in j + 1..N { s = x[i, j]; for k in 0..j { s -= l[i, k] * l[j, k] } "
        "l[i, j] = s / l[j, j] } } }",
        [(4, 4)],
    ),
    "break": (
        "(x: f64[R, C]) -> (y: f64[R]) { for r in 0..R { p = f64(1); for c in 0..C { "
        "if x[r, c] > 1 { break } if x[r, c] < -1 { continue } p *= x[r, c] } y[r] = p } }",
        [(7, 5)],
    ),
    "while": (
        f"{VECTOR} {{ for i in 0..N {{ v = 9 + x[i]; while v > 1 {{ v = v * 0.8 + sin(v) / 10 }} "
        "y[i] = v * x[i] } }",
        [(9,)],
    ),
    "nested_while": (
        f"{VECTOR} {{ y[i] = x[i]; k = 0; while k < 3 {{ k += 1; m = 0; "
        "while m < k { m += 1; y[i] = sin(y[i] + y[(i + 1) % N]) } } }",
        [(4,)],
    ),
    "ragged_scan": (
        "(x: f64[B, T], w: f64[1], length: i32[B]) -> (y: f64[B, T]) { for b in 0..B { h = f64(0); "
        "for t in 0..length[b] { h = tanh(h * w[0] + x[b, t]); y[b, t] = h } } }",
        [(4, 9), (1,), ints(9, 0, 5, 1)],
    ),
    "ragged_reductions": (
        "(x: f64[Z], start: i32[R + 1]) -> (y: f64[R]) { y[r in 0..R] = "
        "max(k in start[r]..start[r + 1]: x[k]) * prod(k in start[r]..start[r + 1]: x[k]) "
        "+ mean(k in start[r]..start[r + 1]: exp(x[k])) }",
        [(8,), ints(0, 3, 4, 8)],
    ),
    "sparse_solve": (
        "(v: f64[Z], b: f64[R], start: i32[R + 1], column: i32[Z]) -> (x: f64[R]) { "
        "for r in 0..R { "
        "x[r] = b[r] - sum(k in start[r]..start[r + 1]: v[k] * x[column[k]]) } }",
        [(5,), (4,), ints(0, 0, 1, 2, 5), ints(0, 1, 0, 1, 2)],
    ),
    "lengths": (
        "(x: f64[B, T, D], length: i32[B]) -> (y: f64[B, D]) "
        "{ y[b, d] = sum(t in 0..length[b]: exp(x[b, t, d])) }",
        [(3, 4, 2), ints(4, 0, 2)],
    ),
    "reduction_in_a_subscript": (
        "(x: f64[N, M], id: i32[N, N], z: f64[N, M]) -> (y: f64[N]) "
        "{ y[i] = x[i, id[1, i32(max(j: z[i, j] * z[i, j])) % N] % M] }",
        [(3, 4), ints([0, 1, 2], [5, 3, 2], [1, 1, 1]), (3, 4)],
    ),
    "unused_loop": (
        "(x: f64[N]) -> (y: f64[N]) { t[i] = exp(x[i]); "
        "for k in 0..9 { t[i] = exp(t[i]) }; y[i] = sin(x[i]) }",
        [(3,)],
    ),
    "one_branch_twice": (
        "(x: f64[N], c: i32[N]) -> (y: f64[N]) { y[i] = "
        "where(c[i] > 0, max(x[i], x[i]), where(c[i] > 0, max(x[i], x[i]), min(x[i], x[i]))) }",
        [(3,), ints(0, 1, 0)],
    ),
    "merged_axes": (
        "(z: f64[B, L, H, D], w: f64[C, H * D]) -> (y: f64[B, L, C]) "
        "{ u = reshape(z, B, L, H * D); y[b, i, c] = sum(e: u[b, i, e] * w[c, e]) }",
        [(2, 3, 4, 5), (6, 20)],
    ),
    "permuted_extents": (
        "(x: f64[N, M, K, L]) -> (y: f64[N]) { v = reshape(x, N, K, L, M); "
        "y[n] = sum(m, k in 1..K, l in 1..L: tanh(v[n, k, l, m]) * m) }",
        [(1, 13, 4, 17)],
    ),
    "regrouped_axes": (
        "(x: f64[N, C, H, W], groups: size) -> (y: f64[N, C, H, W]) { "
        "v = reshape(transpose(x, 0, 1, 3, 2), N, groups, -1); m[n, k] = sum(i: v[n, k, i] * i); "
        "y[n, c, h, w] = x[n, c, h, w] * m[n, c // (C // groups)] }",
        [(2, 6, 3, 5), 2],
    ),
    **{
        f"convolution_{taps}_{stride}_{padding}": (
            "(x: f64[C, H, W], w: f64[O, C, R, S], step: size, p: size) -> (y: f64[O, "
            "(H + 2 * p - R) / step + 1, (W + 2 * p - S) / step + 1]) { "
            "y[o, i, j] = sum(c, r, s: w[o, c, r, s] * where(i * step + r >= p and "
            "i * step + r - p < H and j * step + s >= p and j * step + s - p < W, "
            "x[c, i * step + r - p, j * step + s - p], 0)) }",
            [(2, 12, 13), (3, 2, taps, taps + 1), stride, padding],
        )
        for taps, stride, padding in [(3, 2, 1), (4, 3, 0), (1, 2, 0), (2, 5, 1), (6, 4, 2)]
    },
    # Calls
    "calls": (
        "(x: f64[R, C], g: f64[C]) -> (y: f64[R, C]) { p = softmax(layer_norm(x, g, g), axis = 0); "
        "y[r, c] = gelu(p[r, c]) * x[r, c] }",
        [(4, 5), (5,)],
    ),
    "gradient_inside": (
        f"{MATRIX} {{ y[r, c] = x[r, c]; for t in 0..2 {{ g = grad(softmax)(y, x); "
        f"y[r, c] -= g[r, c] }} }}",
        [(3, 4)],
    ),
}


def arguments_for(shapes, rng):
    return [rng.standard_normal(item) if isinstance(item, tuple) else item for item in shapes]


def case_named(name, rng):
    text, shapes = CASES[name]
    return ow.compile(f"op f{text}").f, arguments_for(shapes, rng)


SEGMENTS, COLUMNS = ints(0, 2, 2, 7), ints(0, 3, 1, 1, 2, 4, 0)
# The float operators of bench/ops that were written as a new user would.
WRITTEN = {
    "rope_pairs": [(1, 2, 3, 8), (3, 4), (3, 4)],
    "rms_backward": [(4, 5), (4, 5), (5,), (4,)],
    "swiglu": [(9, 8), (10, 8), (10, 8), (8, 10)],
    "attention": [(1, 4, 70, 8), (1, 2, 70, 8), (1, 2, 70, 8)],
    "attention_decode": [(2, 2, 3, 8), (2, 2, 70, 8), (2, 2, 70, 8), ints(3, 66)],
    "mamba": [(2, 5, 3), (2, 5, 3), (3, 4), (2, 5, 4), (2, 5, 4)],
    "lstm": [(4, 2, 3), (8, 3), (8, 2), (8,)],
    "q4_matvec": [np.arange(384, dtype=np.uint8).reshape(3, 128), (3, 2), (256,)],
    "conv3x3": [(2, 4, 5, 6), (8, 4, 3, 3)],
    "distances": [(9, 8), (10, 8)],
    "jacobi": [(6, 7), 3],
    "gauss_seidel": [(5, 6), 2],
    "blur": [(11, 13), (9,)],
    "heat_periodic": [(4, 5)],
    "nbody": [(9, 3), (9,)],
    "csr": [SEGMENTS, COLUMNS, (7,), (5,)],
    "topk": [(3, 9), 4],
}

# The standard operators with floats, and the positions of their `mut` arguments.
STANDARD = {
    **{
        name: ([(3, 5)], ())
        for name in "relu gelu gelu_tanh logistic silu softplus hard_swish".split()
    },
    **{name: ([(3, 5), 0.3], ()) for name in ("leaky_relu", "elu")},
    **{name: ([(3, 5, 2), 1], ()) for name in ("softmax", "log_softmax", "cumsum")},
    "sort": ([(3, 5), 0, True], ()),
    "top_k": ([(3, 5), 2, -1, True], ()),
    "cross_entropy": ([(3, 5), ints(4, 0, 2), -1], ()),
    "layer_norm": ([(3, 5), (5,), (5,), 1e-5, -1], ()),
    "rms_norm": ([(5, 3), (5,), 1e-5, 0], ()),
    "matmul": ([(2, 1, 3, 4), (5, 4, 2)], ()),
    "gather": ([(3, 5), ints(4, 0, 4), 1], ()),
    "max_pool2d": ([(2, 7, 6), 3, 2, 1], ()),
    "avg_pool2d": ([(2, 7, 6), 3, 2, 1], ()),
    "assign": ([(3, 4), (4,)], (0,)),
    "scatter_add": ([(4, 3), ints(1, 1, 3), (3, 3), 0], (0,)),
}
