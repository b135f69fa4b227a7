"""Show the four core operators on an array of class labels."""

import argparse
import sys

import numpy as np

import opweld as ow

MAX_DEPTH = 1000  # keeps the one-hot result of arbitrary numbers within reason


def read_labels(path):
    if path is None:
        return np.array([[0, 2, 1], [3, 0, 2]], np.int32)
    with open(path, "rb") as file:
        return np.lib.format.read_array(file)


def show(title, array):
    print(f"\n{title}  # {array.dtype}{list(array.shape)}\n{array}")
    return array


def demonstrate(labels):
    show("labels", labels)
    target = np.empty(labels.T.shape, np.float32)
    show("ow.assign(target, labels.T)", ow.assign(target, labels.T))
    if labels.dtype.kind not in "iu":
        labels = ow.assign(np.empty(labels.shape, np.int64), labels)
        show("labels = ow.assign(integers, labels)", labels)
    depth = min(int(labels.max(initial=0)) + 1, MAX_DEPTH)
    show(f'ow.one_hot(labels, {depth}, dtype="u8")', ow.one_hot(labels, depth, dtype="u8"))
    twos = ow.constant_of_shape(labels.shape, 2, dtype="i32")
    show('twos = ow.constant_of_shape(labels.shape, 2, dtype="i32")', twos)
    show('ow.equal_count(labels, twos, dtype="i64")', ow.equal_count(labels, twos, dtype="i64"))


def main():
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("labels", nargs="?", help="a .npy file; without it, a small example")
    path = parser.parse_args().labels
    np.set_printoptions(threshold=100, edgeitems=2)
    try:
        demonstrate(read_labels(path))
    except (ow.Error, OSError, ValueError) as error:
        sys.exit(f"{path or parser.prog}: {error}")
    info = ow.info()
    print(
        f"\nDevice {info['device']}, {info['isa']}, up to {info['threads']} threads. "
        f"The compiler ran {info['compilations']} times; kernels are kept in {info['cache']}."
    )


if __name__ == "__main__":
    main()
