"""Generates text with 4-bit SmolLM2: opweld's state beside ONNX Runtime with its cache in place."""

import ctypes
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from bench import published, report, runners
from bench.libraries import SUBJECT
from bench.libraries.with_c import plain_c
from bench.measure import WrongResultError
from bench.models import Feed
from bench.process import THREADS, in_fresh_process
from bench.runners import PEER
from bench.tables import PEER_RATIO
from bench.timing import time_round, wait_until_idle

MODEL = "smollm2_genai_q4"
CONTEXTS = {f"{MODEL} after {length:,} tokens": length for length in (31, 2048)}
SLOWEST = f"{MODEL}, slowest token"
NAMES = (*CONTEXTS, SLOWEST)
STEPS, LONG_STEPS = 64, 1024
PROMPT_PIECE = 32  # Tokens of a prompt in one run. The model gives 200 KB of logits for each.
NEAR_TIE = 1.0  # In logits. ONNX Runtime's own differ so much between a prompt and steps.
PROBE_BYTES, PROBE_STREAMS = 512 << 20, (1, 2, 4, 8)

Step = Callable[[np.ndarray], np.ndarray]  # From more tokens to the logits of the next one.
Start = Callable[[int], Step]  # Begins a text that will have at most so many tokens.


class Generated(NamedTuple):
    tokens: list[int]  # After the prompt, and after each step.
    seconds: np.ndarray  # Of each step.


def cache_of(feed: Feed) -> Feed:
    return {name: x for name, x in feed.items() if name.startswith("past_key_values")}


def cache_bytes(feed: Feed, tokens: float) -> float:
    return tokens * sum(x.nbytes / x.shape[2] for x in cache_of(feed).values())


def with_opweld(path: Path, feed: Feed) -> Start:
    import opweld as ow

    model = ow.load(path, threads=THREADS)

    def start(capacity: int) -> Step:
        state, mask, length = model.start(), np.ones((1, capacity), np.int64), 0

        def step(tokens: np.ndarray) -> np.ndarray:
            nonlocal length
            length += len(tokens)
            fed = {"input_ids": tokens[None], "attention_mask": mask[:, :length]}
            return state.run(fed)["logits"][0, -1]

        return step

    return start


def with_onnxruntime(path: Path, feed: Feed) -> Start:
    """Past and present are one buffer, and the logits of single tokens have one too."""
    from onnxruntime import OrtValue

    session = runners.open_session(path)
    vocabulary = session.get_outputs()[0].shape[-1]

    def start(capacity: int) -> Step:
        binding, mask, length = session.io_binding(), np.ones((1, capacity), np.int64), 0
        buffers = {}  # Bound memory must stay alive.
        for name, x in cache_of(feed).items():
            zeros = np.zeros((1, x.shape[1], capacity, x.shape[3]), x.dtype)
            buffers[name] = OrtValue.ortvalue_from_numpy(zeros)
            binding.bind_ortvalue_input(name, buffers[name])
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), buffers[name])
        logits = np.empty((1, 0, vocabulary), np.float32)

        def step(tokens: np.ndarray) -> np.ndarray:
            nonlocal length, logits
            length += len(tokens)
            if logits.shape[1] != len(tokens):
                logits = np.empty((1, len(tokens), vocabulary), np.float32)
                buffers["logits"] = OrtValue.ortvalue_from_numpy(logits)
                binding.bind_ortvalue_output("logits", buffers["logits"])
            binding.bind_cpu_input("input_ids", tokens[None])
            binding.bind_cpu_input("attention_mask", mask[:, :length])
            session.run_with_iobinding(binding)
            return logits[0, -1]

        return step

    return start


GENERATORS = {SUBJECT: with_opweld, PEER: with_onnxruntime}


def prompt_of(length: int, folder: Path) -> np.ndarray:
    """One question, asked as often as it takes."""
    question = published.fetch("smollm2_prefill", folder)[1]["input_ids"][0]
    return np.tile(question, length // len(question) + 1)[-length:]


def likeliest(logits: np.ndarray) -> int:
    return int(logits.argmax())


def generate(
    start: Start, prompt: np.ndarray, steps: int, choose: Callable[[np.ndarray], int] = likeliest
) -> Generated:
    step = start(len(prompt) + steps)
    for at in range(0, len(prompt), PROMPT_PIECE):
        logits = step(prompt[at : at + PROMPT_PIECE]).copy()  # A view would keep all the logits.
    tokens, clock = [choose(logits)], [time.perf_counter()]
    for _ in range(steps):
        tokens.append(choose(step(np.array(tokens[-1:], np.int64))))
        clock.append(time.perf_counter())
    return Generated(tokens, np.diff(clock))


def count_agreeing(peer: Start, prompt: np.ndarray, tokens: list[int]) -> int:
    """Feeds the peer these tokens, each of which must be its own choice or a near tie.

    Two texts that are both right part for good at the first near tie, so they cannot be compared.
    """
    shortfalls: list[float] = []

    def follow(logits: np.ndarray) -> int:
        token = tokens[len(shortfalls)]
        shortfalls.append(float(logits.max() - logits[token]))
        return token

    generate(peer, prompt, len(tokens) - 1, follow)
    if not np.max(shortfalls) <= NEAR_TIE:
        raise WrongResultError(f"a token's logit is {np.max(shortfalls):.1f} below {PEER}'s best")
    return shortfalls.count(0)


def read_bandwidth(memory: np.ndarray) -> float:
    """The most bytes a second that plain C reads of an array that no cache holds."""
    read = partial(plain_c().read_memory, memory.ctypes, ctypes.c_int64(memory.size))
    seconds = (time_round(partial(read, ctypes.c_int64(count))) for count in PROBE_STREAMS)
    return memory.nbytes / min(seconds)


def tokens_a_second(start: Start, prompt: np.ndarray) -> float:
    wait_until_idle()
    return STEPS / generate(start, prompt, STEPS).seconds.sum()


def run_contexts(names: Sequence[str], folder: Path, rounds: int) -> None:
    path, feed = published.fetch(MODEL, folder)
    starts = {library: opener(path, feed) for library, opener in GENERATORS.items()}
    memory = np.ones(PROBE_BYTES // 8, np.uint64)
    columns = ("Same tokens", "MB a token", "Memory, GB/s", "Share of it")
    report.start_table("Generation, tokens a second", "Case", *starts, PEER_RATIO, *columns)
    for name in names:
        prompt = prompt_of(CONTEXTS[name], folder)
        tokens = generate(starts[SUBJECT], prompt, STEPS).tokens
        same = count_agreeing(starts[PEER], prompt, tokens)
        history = [
            (*(tokens_a_second(start, prompt) for start in starts.values()), read_bandwidth(memory))
            for _ in range(rounds)
        ]
        ours, theirs, bandwidth = map(median, zip(*history, strict=True))
        moved = path.stat().st_size + cache_bytes(feed, len(prompt) + STEPS / 2)
        report.print_row(
            *(name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"),
            *(f"{same} of {len(tokens)}", report.megabytes(moved)),
            *(f"{bandwidth / 1e9:.1f}", f"{ours * moved / bandwidth:.0%}"),
        )


def step_seconds(path: Path, feed: Feed, prompt: np.ndarray) -> np.ndarray:
    return generate(with_opweld(path, feed), prompt, LONG_STEPS).seconds


def run_slowest(folder: Path, rounds: int) -> None:
    """In fresh processes, after one that fills the kernel cache.

    A stall of opweld's own is in every run, and one of the machine's is not, so the evenest counts.
    """
    path, feed = published.fetch(MODEL, folder)
    prompt = prompt_of(min(CONTEXTS.values()), folder)
    _, *runs = (in_fresh_process(step_seconds, path, feed, prompt) for _ in range(1 + rounds))
    seconds = min(runs, key=lambda run: run.max() / np.median(run))
    slowest, usual = seconds.max(), np.median(seconds)
    columns = ("Median, ms", "Slowest, ms", "After tokens", "Relative time")
    report.start_table("The slowest token", "Case", *columns)
    report.print_row(
        f"{MODEL}, {LONG_STEPS:,} tokens",
        *map(report.milliseconds, (usual, slowest)),
        *(str(len(prompt) + seconds.argmax()), f"{slowest / usual:.2f}"),
    )


def run(names: Sequence[str], folder: Path, rounds: int) -> None:
    if contexts := [name for name in names if name in CONTEXTS]:
        run_contexts(contexts, folder, rounds)
    if SLOWEST in names:
        run_slowest(folder, rounds)
