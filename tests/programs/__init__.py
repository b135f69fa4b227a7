"""Random programs that hold fused code, unfused code and the evaluator to one oracle.

scripts/fuzz --count 5000 --processes 2     # seeds 0 to 4999
scripts/fuzz --seed 1234 --count 1 --show   # one of them again

A program is a `tree`, with a `text`. `cases` draws one from a seed, by way of `expressions`,
`formulas`, `loops`, `calls` and `patterns`, and `operands` its data and layouts. The oracle is
`interpreter`, on `intervals` and their `reductions`, or for long loops the `evaluator`. A `trial`
runs a case, and `shrink` reduces one that fails.
"""
