"""Train word vectors on the text of Python's language reference, which ships with the standard library.

The model is word2vec's continuous bag of words: the mean of a word's neighbours' vectors should score that word
above a few random ones. Each step reads and writes only the rows that its batch names.
"""

import collections
import re
import time
from pydoc_data.topics import topics

import numpy as np

import adjoint_kernels as K

WIDTH, REACH, DECOYS, BATCH, RATE = 48, 3, 7, 512, 0.1
MISSING = -1  # a word too rare to learn, which mode="drop" leaves out of its bag
MEAN = {"reducer": "mean", "mode": "drop"}

score = K.define("S(b, k) +=! H(b, r) * T(C(b, k), r)", "H", "T", "C")


class Table:
    """One vector for each word, trained by Adagrad."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors, self.squares = vectors, np.full(len(vectors), 1e-4, np.float32)

    def descend(self, rows: np.ndarray, gradients: np.ndarray) -> None:
        K.scatter_add(self.squares, rows, K.mean(gradients**2, axis=1), out=self.squares)
        steps = -RATE * gradients / np.sqrt(K.gather(self.squares, rows))[:, None]
        K.scatter_add(self.vectors, rows, steps, out=self.vectors)


def read_text() -> tuple[list[str], np.ndarray]:
    """The vocabulary, and the text as word numbers. Topics repeat each other, so each paragraph is kept once."""
    paragraphs = dict.fromkeys(paragraph for text in topics.values() for paragraph in text.lower().split("\n\n"))
    words = re.findall(r"[a-z]{2,}", " ".join(paragraphs))
    vocabulary = [word for word, count in collections.Counter(words).most_common() if count >= 5]
    numbers = {word: number for number, word in enumerate(vocabulary)}
    return vocabulary, np.array([numbers.get(word, MISSING) for word in words])


def main(epochs: int = 10) -> None:
    rng, (vocabulary, text) = np.random.default_rng(0), read_text()
    size = len(vocabulary)
    windows = np.lib.stride_tricks.sliding_window_view(text, 2 * REACH + 1)
    windows = rng.permutation(windows[windows[:, REACH] != MISSING])
    held_out, training = np.split(windows, [len(windows) // 10])
    odds = K.segment_sum(1, text, size, mode="drop") ** 0.75
    as_context = Table(rng.normal(0, 0.05, (size, WIDTH)).astype(np.float32))
    as_target = Table(rng.normal(0, 0.05, (size, WIDTH)).astype(np.float32))

    def examples(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each word's neighbours, and the candidates: the word itself, then the decoys."""
        decoys = rng.choice(size, (len(windows), DECOYS), p=odds / odds.sum())
        return np.delete(windows, REACH, axis=1), np.column_stack([windows[:, REACH], decoys])

    def step(neighbours: np.ndarray, candidates: np.ndarray) -> None:
        hidden = K.embedding_bag(as_context.vectors, neighbours, **MEAN)
        errors = 0.5 + 0.5 * np.tanh(0.5 * score(hidden, as_target.vectors, candidates))
        errors[:, 0] -= 1  # the logistic loss's gradient
        for_hidden = K.embedding_bag(as_target.vectors, candidates, weights=errors)
        as_target.descend(*K.embedding_bag_backward(hidden, candidates, size, weights=errors))
        as_context.descend(*K.embedding_bag_backward(for_hidden, neighbours, size, **MEAN))

    def accuracy(neighbours: np.ndarray, candidates: np.ndarray) -> float:
        scores = score(K.embedding_bag(as_context.vectors, neighbours, **MEAN), as_target.vectors, candidates)
        wins = (scores[:, :1] > scores) | (candidates[:, :1] == candidates)
        return float(wins.all(axis=1).mean())

    print(f"{len(text):,} words, {size:,} of them distinct and common enough to learn")
    print(f"How often a held-out word beats {DECOYS} decoys:")
    test, start = examples(held_out), time.perf_counter()
    print(f"  untrained {accuracy(*test):.0%}")
    for epoch in range(1, epochs + 1):
        neighbours, candidates = examples(rng.permutation(training))
        for first in range(0, len(training), BATCH):
            step(neighbours[first : first + BATCH], candidates[first : first + BATCH])
        if epoch % 5 == 0 or epoch == epochs:
            print(f"  epoch {epoch:<3} {accuracy(*test):.0%}  after {time.perf_counter() - start:.1f} s")

    print("Nearest words:")
    unit = as_context.vectors / np.linalg.norm(as_context.vectors, axis=1, keepdims=True)
    for word in ("left", "true", "try", "local", "list"):
        nearest = np.argsort(-K.fully_connected(unit[vocabulary.index(word)], unit))[1:6]
        print(f"  {word:<10} {', '.join(vocabulary[number] for number in nearest)}")


if __name__ == "__main__":
    main()
