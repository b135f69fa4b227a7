"""A program that calls every primitive of a vector set on fixed data, and writes the results."""

import re
import subprocess
from pathlib import Path

import numpy as np

TABLES = Path(__file__).resolve().parent.parent / "src/backend/cpu/primitives"
FLOATS = ["f32", "f64"]
INTEGERS = [f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)]
# The types of a family that lists none, by its name. The first match wins.
FAMILIES = {
    "narrow_to_": ["f32", "i32"],
    "shorten_|f64_from_": ["i64", "u64"],
    "exchange_16_|high_half_|low_halves_": ["u64"],
    "exchange_pairs_": ["u32"],
    "widen_|load_2_times_|add_up_|narrow_.*": ["u8", "u16", "u32"],
    "load_4_times_": ["i8", "u8", "i16", "u16"],
    "load_8_times_": ["i8", "u8"],
    "exact_log_|pow_by_pairs_": ["f64"],
    "exchange_32_": [],
    "sqrt_|clamp_|.*_sum_": FLOATS,
    "bit_.*|shift_.*|divide_.*|modulo_": INTEGERS,
    "zip_.*|evens_.*|odds_|exchange_|load_reversed_|load_alternate_": INTEGERS[4:],
}
SIGNED = "widen_i8 widen_i16 widen_i32 load_2_times_i8 load_2_times_i16 load_2_times_i32"
FUNCTION = re.compile(r"static (?:inline )?__attribute__\(\(\w+\)\) ([\w *]+?) ?(\w+)\((.*?)\) *\{")

ROUNDS, RECORD_BYTES, AREA_BYTES, AREAS = 64, 128, 8192, 4
PROGRAM = """
long read(int, void *, unsigned long), write(int, const void *, unsigned long);
static struct { char integers[ROUNDS * 512], f32[ROUNDS * 512], f64[ROUNDS * 512]; } data;
static char results[ROUNDS][RECORD_BYTES];
static char memory[AREAS * AREA_BYTES] __attribute__((aligned(64)));
static volatile int sixteen = 16; /* valid for every count, step and index */
FUNCTIONS
int main(void) {
    static void (*const calls[])(int) = {NAMES};
    if (read(0, &data, sizeof data) != sizeof data) return 1;
    for (unsigned i = 0; i < sizeof calls / sizeof *calls; i++) {
        for (unsigned at = 0; at < sizeof memory; at++) memory[at] = data.integers[at] & 63;
        __builtin_memset(results, 0, sizeof results);
        for (int round = 0; round < ROUNDS; round++) calls[i](round);
        write(1, results, sizeof results), write(1, memory, sizeof memory);
    }
}
"""


def names(isa):
    for table in sorted(TABLES.glob("*.txt")):
        for name, listed in re.findall(r"^@ ([\w$]+)(.*)", table.read_text(), re.MULTILINE):
            if re.fullmatch(r"dot_.8_.8", name) and not re.search("vnni|dot", isa):
                continue  # the processor may lack it
            family = name.removesuffix("$t")
            usual = FLOATS if table.name.startswith("maths") else FLOATS + INTEGERS
            types = next((FAMILIES[key] for key in FAMILIES if re.fullmatch(key, family)), usual)
            yield from (name.replace("$t", type) for type in listed.split() or types)
    yield from SIGNED.split()
    if isa.startswith("avx512"):
        yield "exchange_32_u64"  # narrower vectors have no such halves


def pool_of(type):
    return type[-3:] if type[-3:] in FLOATS else "integers"


def call_text(result, name, parameters, isa):
    def in_high_register(type, variable, number):
        """Compilers choose zmm16 to zmm31 only under pressure, so they would go untested."""
        if not isa.startswith("avx512") or not re.fullmatch(r"v[fiu]\d+", type):
            return ""
        return (
            f'{{ register {type} high __asm__("zmm{number}") = {variable}; '
            f'__asm__("" : "+v"(high)); {variable} = high; }}'
        )

    lines, types = [], re.findall(r"([\w *]+?) ?\b\w+(?:, |$)", parameters)
    if name == "narrow_to_i32":
        lines.append("round %= ROUNDS / 2;")  # its callers clamp, as C leaves the rest undefined
    for i, type in enumerate(types):
        area = f"memory + 64 + {i % AREAS} * AREA_BYTES"
        if type == "Window *":
            lines.append(f"{type} a{i} = &(Window){{{area}, memory + 3 * AREA_BYTES, 300}};")
        elif type.count("*") == 2:
            lines.append(f"const char *a{i}[] = {{memory, memory + 99, memory + 7, memory + 40}};")
        elif "*" in type:
            lines.append(f"{type} a{i} = (void *)({area});")
        elif type[0] in "vFPR":  # vectors, and structures of them
            source = f"data.{pool_of(type)} + 512 * round + 64 * {i}"
            lines.append(f"{type} a{i}; __builtin_memcpy(&a{i}, {source}, sizeof a{i});")
            lines.append(in_high_register(type, f"a{i}", 17 + 3 * i))
        elif type == "const int":
            lines.append(f"{type} a{i} = 8;")  # callers give a literal, by which loops unroll
        else:
            lines.append(f"{type} a{i} = sixteen;")
    if name.startswith("pick_"):
        lines.append("a2 &= 255;")  # its callers clamp the positions
    if name.startswith("keep_few_"):
        lines.append("a3 = 2;")  # at most a vector's lanes
    call = f"{name}({', '.join(f'a{i}' for i in range(len(types)))})"
    if result == "void" or "*" in result:
        lines.append(f"{call};")
    else:
        lines.append(f"{result} y = {call}; {in_high_register(result, 'y', 30)}")
        lines.append("__builtin_memcpy(results[round], &y, sizeof y);")
    return f"static void call_{name}(int round) {{ {' '.join(lines)} }}"


class Program:
    """`printer` is print_primitives.c, built."""

    def __init__(self, printer, isa):
        text = subprocess.check_output([printer, isa, " ".join(names(isa))], text=True)
        self.flags = re.search(r"Needs (.*) \*/", text)[1].split()
        plain = subprocess.check_output(["gcc", "-E", "-P", "-"], input=text, text=True)
        self.functions = FUNCTION.findall(plain)
        calls = "\n".join(call_text(*function, isa) for function in self.functions)
        listing = ", ".join(f"call_{name}" for _, name, _ in self.functions)
        self.text = f"{text}enum {{ {ROUNDS=}, {RECORD_BYTES=}, {AREA_BYTES=}, {AREAS=} }};"
        self.text += PROGRAM.replace("FUNCTIONS", calls).replace("NAMES", listing)

    def results(self, output):
        """By name. All NaNs count as one, as their bits depend on the order of operands."""
        records = np.frombuffer(output, np.uint8).reshape(len(self.functions), -1).copy()
        for (type, _, _), record in zip(self.functions, records, strict=True):
            if pool_of(type) in FLOATS:
                floats = record[: ROUNDS * RECORD_BYTES].view(f"float{type[-2:]}")
                floats[np.isnan(floats)] = np.nan
        return {f[1]: record.tobytes() for f, record in zip(self.functions, records, strict=True)}


def draw_data(rng):
    """The first half of the rounds has only ordinary numbers, which take the fast branches."""
    pools = [rng.bytes(ROUNDS * 512)]
    for dtype in (np.float32, np.float64):
        limits, count = np.finfo(dtype), ROUNDS * 256 // np.dtype(dtype).itemsize
        special = [
            0,
            0.5,
            1,
            2,
            3,
            65520,
            1e9,
            np.inf,
            np.nan,
            limits.max,
            limits.smallest_subnormal,
        ]
        wild = rng.choice([*special, *10 ** rng.uniform(-9, 9, 30)], count)
        pools.append(np.array([rng.uniform(0, 9, count), wild * rng.choice([-1, 1], count)], dtype))
    return b"".join(map(bytes, pools))
