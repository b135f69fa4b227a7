"""JAX on XLA's CPU back end. It owns its arrays, so they are aligned even in unaligned cases."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from bench.cases import TYPES, Assign, Case, EqualCount, Fill, OneHot
from bench.formulas import Formula
from bench.libraries import Idiom, jax_formulas

jax.config.update("jax_enable_x64", True)
# Every call is waited for, so handing it to another thread would only add latency.
jax.config.update("jax_cpu_enable_async_dispatch", False)
VERSION = jax.__version__
to_numpy = np.asarray

Function = Callable[..., jax.Array]


def idioms(case: Case, inputs: list[np.ndarray], out: np.ndarray | None) -> Iterator[Idiom]:
    arrays = [jnp.array(array) for array in inputs]
    if isinstance(case, Fill):
        # As an argument, so that the result cannot be folded into a constant.
        arrays = [jnp.array(case.value, TYPES[case.result_type])]
    functions = jax_formulas.functions(case) if isinstance(case, Formula) else [core_function(case)]
    for function in functions:
        if case.in_place:
            yield updating(function, arrays, case.result_count)
            continue
        if out is not None:
            yield donating(function, arrays, jnp.array(out))
        # With an allocator that keeps its pages, a new result can be cheaper than a donation.
        yield allocating(function, arrays)


def updating(function: Function, arrays: list[jax.Array], count: int) -> Idiom:
    compiled = jax.jit(function, donate_argnums=range(count))
    state, rest = tuple(map(jnp.copy, arrays[:count])), arrays[count:]

    def call() -> tuple[jax.Array, ...]:
        nonlocal state
        state = jax.block_until_ready(compiled(*state, *rest))
        return state

    return call


def donating(function: Function, arrays: list[jax.Array], target: jax.Array) -> Idiom:
    compiled = jax.jit(lambda _, *rest: function(*rest), donate_argnums=0, keep_unused=True)

    def call() -> jax.Array:
        nonlocal target
        target = compiled(target, *arrays).block_until_ready()
        return target

    refuse_aliasing(call(), arrays)
    return call


def allocating(function: Function, arrays: list[jax.Array]) -> Idiom:
    compiled = jax.jit(function)
    result = compiled(*arrays)
    if isinstance(result, tuple):
        return lambda: jax.block_until_ready(compiled(*arrays))
    refuse_aliasing(result, arrays)
    return lambda: compiled(*arrays).block_until_ready()


def refuse_aliasing(result: jax.Array, arrays: list[jax.Array]) -> None:
    if result.unsafe_buffer_pointer() in [array.unsafe_buffer_pointer() for array in arrays]:
        raise RuntimeError("XLA returned its argument instead of a copy")


def core_function(case: Case) -> Function:
    dtype = TYPES[case.result_type]
    match case:
        case Assign():
            return lambda source: jnp.copy(source.transpose(case.order).astype(dtype))
        case OneHot():
            return one_hot_function(case, dtype)
        case EqualCount():
            return lambda x, y: jnp.sum(x == y, dtype=dtype).reshape(1)
        case Fill():
            return lambda value: jnp.full(case.shape, value, dtype)
    raise TypeError(f"unknown case {case}")


def one_hot_function(case: OneHot, dtype: np.dtype) -> Function:
    if case.is_plain:
        return lambda indices: jax.nn.one_hot(indices, case.depth, dtype=dtype, axis=case.axis)
    on, off = np.array([case.on_value, case.off_value], dtype)
    return lambda indices: jnp.where(
        jax.nn.one_hot(indices, case.depth, dtype=bool, axis=case.axis), on, off
    )
