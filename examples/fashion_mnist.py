"""Train a 784-256-128-100-10 network on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando, 2017)."""

import argparse
import gzip
import math
import struct
import time
import zlib
from pathlib import Path

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

HOW_TO_GET = """On Debian or Ubuntu: sudo apt install dataset-fashion-mnist
Elsewhere: download the four *-ubyte.gz files from data/fashion in
https://github.com/zalandoresearch/fashion-mnist, and pass their folder."""


def read_idx(folder: Path, name: str, axes: int) -> np.ndarray:
    """An IDX file of bytes, gzipped or not: 0, 0, 8, the number of axes, their sizes, the data."""
    path = next((p for p in (folder / f"{name}.gz", folder / name) if p.is_file()), None)
    if path is None:
        raise SystemExit(f"{name}.gz is not in {folder}.\n{HOW_TO_GET}")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack_from(f">{1 + axes}I", content)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise SystemExit(f"{path} is damaged ({error}).\n{HOW_TO_GET}") from None
    start = 4 * (1 + axes)
    if magic != 0x800 + axes or len(content) != start + math.prod(shape):
        raise SystemExit(f"{path} is not a whole IDX file of bytes with {axes} axes.\n{HOW_TO_GET}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def read_set(folder: Path, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    images = read_idx(folder, f"{prefix}-images-idx3-ubyte", axes=3)
    labels = read_idx(folder, f"{prefix}-labels-idx1-ubyte", axes=1)
    return images.reshape(len(images), -1) / np.float32(255), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    train, (X_test, y_test) = read_set(options.folder, "train"), read_set(options.folder, "t10k")

    tm.manual_seed(options.seed)
    model = nn.MLP([784, 256, 128, 100, 10])
    opt = optim.Adam(model.parameters())
    schedule = optim.lr_scheduler.CosineAnnealingLR(opt, T_max=options.epochs)
    began = time.perf_counter()
    tm.fit(model, nn.CrossEntropyLoss(), opt, train, options.epochs, 128, scheduler=schedule)
    seconds = time.perf_counter() - began

    accuracy = (tm.predict(model, X_test).argmax(1) == y_test).mean()
    print(f"test accuracy: {accuracy:.2%} after {options.epochs} epochs in {seconds:.1f} s")


if __name__ == "__main__":
    main()
