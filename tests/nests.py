"""Random loop nests with dependences, large enough to be skewed. Integers show any wrong order."""

import numpy as np

TYPES = {"i32": np.int32, "u8": np.uint8, "i16": np.int16, "i64": np.int64, "f32": np.float32}


def chance(rng, odds):
    return rng.random() < odds


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def mixed(rng, kind, terms):
    """No two terms play the same part."""
    if kind == "f32":
        return " + ".join(f"{rng.uniform(0.5, 1) / len(terms):.3f} * {term}" for term in terms)
    return " + ".join(f"{2 * number + 3} * {term}" for number, term in enumerate(terms))


def values(rng, kind, shape):
    return rng.integers(1, 100, shape).astype(TYPES[kind])


def wavefront(rng):
    """The text of an operator `f`, and its arguments."""
    kind = pick(rng, list(TYPES))
    batch, is_fresh = chance(rng, 0.25), chance(rng, 0.5)
    names = ["u", "v"][: 1 + chance(rng, 0.3)]
    row, column = pick(rng, ["i", "i", "N - 1 - i"]), pick(rng, ["j", "j", "j", "M - 1 - j"])
    lead = "b, " * batch
    steps = [(r, c) for r in range(-2, 3) for c in range(-2, 3) if (r, c) < (0, 0) or not is_fresh]

    def at(name, rows=0, columns=0):
        i, j = row.replace("i", f"(i + {rows})"), column.replace("j", f"(j + {columns})")
        return f"{name}[{lead}{i}, {j}]"

    body = []
    for name in names:
        terms = [at(name, -1, 0), at(name, 0, -1)]
        terms += [at(pick(rng, names), *pick(rng, steps)) for _ in range(rng.integers(3))]
        inputs = ["p[i]", "q[j]", f"x[{lead}i, j]", f"{kind}(p[i] < q[j])", "q[i32(p[i]) % 5]"]
        terms += [term for term in inputs if chance(rng, 0.3)]
        store = f"{at(name)} = {mixed(rng, kind, terms)}"
        if chance(rng, 0.3):
            otherwise = f"else {{ {at(name)} = {at(name, -1, -1)} }}" * (
                is_fresh or chance(rng, 0.5)
            )
            store = f"if {pick(rng, terms)} > q[j] {{ {store} }} {otherwise}"
        body.append(store)
    if not is_fresh and chance(rng, 0.3):
        body.append(f"{at('u', *pick(rng, [(0, 1), (1, -1), (1, 1)]))} = {at(names[-1])}")
    if chance(rng, 0.3):
        body.append(f"best = max(best, {at('u')})")
    loops = ["i in 2..N - 2", "j in 2..M - 2"][:: pick(rng, [1, 1, 1, -1])]
    loops = ["b in 0..B"] * batch + [f"t in 0..{pick(rng, [2, 5])}"] * chance(rng, 0.3) + loops
    last = f"y[{lead}i, j] = " + pick(
        rng,
        [
            " + ".join(f"{name}[{lead}i, j]" for name in names),
            f"x[{lead}i, j] + u[{lead}{row.replace('i', '(N - 3)')}, j]",
            f"x[{lead}i, j] + u[{lead}i, {column.replace('j', '(M - 3)')}]",
        ],
    )
    shape = f"{kind}[{'B, ' * batch}N, M]"
    text = "\n".join(
        [
            f"op f(x: {shape}, p: {kind}[N], q: {kind}[M]) -> (y: {shape}) {{",
            f"best = {kind}(0)",
            *(f"{name}[{lead}i, j] = x[{lead}i, j]" for name in names),
            f"for {', '.join(loops)} {{",
            *body,
            "}",
            last + " + best }",
        ]
    )
    rows, columns = pick(rng, [(30, 40), (67, 130), (131, 65), (190, 333), (300, 1000)])
    extents = (pick(rng, [2, 9]),) * batch + (rows, columns // (1 + 2 * batch) + 20)
    return text, [values(rng, kind, shape) for shape in (extents, extents[-2], extents[-1])]


def time_loop(rng):
    """Likewise, for stencils in a loop over time."""
    kind, rank = pick(rng, list(TYPES)), pick(rng, [1, 2, 2, 3])
    indices, sizes = "ijk"[:rank], "NML"[:rank]
    names = ["u", "v", "w"][: rng.integers(1, 4)]
    whole = ", ".join(indices)
    edges = pick(rng, ["skipped", "skipped", "wrapped", "clamped"])

    def near(index, size):
        moved = f"{index} + {rng.integers(-2, 3)}"
        forms = {"wrapped": f"({moved}) % {size}", "clamped": f"min(max({moved}, 0), {size} - 1)"}
        return forms.get(edges, moved)

    margin = 2 if edges == "skipped" else 0
    ranges = zip(indices, sizes, strict=True)
    box = ", ".join(f"{i} in {margin}..{size} - {margin}" for i, size in ranges)
    body = []
    for name in names:
        terms = [f"{pick(rng, names)}[{', '.join(map(near, indices, sizes))}]" for _ in range(3)]
        terms += [term for term in (f"x[{whole}]", "s[t]") if chance(rng, 0.3)]
        form = pick(rng, ["itself", "itself", "new", "kept"])
        target = {"itself": name, "new": f"next_{name}", "kept": f"spare_{name}"}[form]
        body.append(f"{target}[{box}] = {mixed(rng, kind, terms)}")
        rest = whole[1:]
        if chance(rng, 0.3):
            edge, source = pick(rng, [("0", "1"), ("N - 1", "N - 2"), ("0", "N - 2")])
            body.append(f"{pick(rng, [target, name])}[{edge}{rest}] = {name}[{source}{rest}]")
            if form == "new":
                body.pop()
        if form != "itself":
            copied = whole if form == "kept" and chance(rng, 0.5) else box
            body.append(f"{name}[{copied}] = {target}[{whole}]")
        if chance(rng, 0.2):
            body.append(f"{name}[N / 2{rest}] += s[t]")
    shape = f"{kind}[{', '.join(sizes)}]"
    text = "\n".join(
        [
            f"op f(x: {shape}, s: {kind}[T]) -> (y: {shape}) {{",
            *(
                f"{name}[{whole}] = x[{whole}]; spare_{name}[{whole}] = x[{whole}] + 1"
                for name in names
            ),
            "for t in 0..T {",
            *body,
            "}",
            f"y[{whole}] = " + " + ".join(f"{name}[{whole}]" for name in names) + " }",
        ]
    )
    extents = [(pick(rng, [9001, 40000]),), (pick(rng, [413, 900]), 37), (450, 6, 19)][rank - 1]
    return text, [values(rng, kind, extents), values(rng, kind, pick(rng, [4, 7, 22]))]
