"""Short runs of the scripts of `make demo`."""

import re

import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_limits

from examples import align_photographs, filter_photograph, pool_photograph, rolling_co2, train_digits, train_embeddings


@pytest.fixture(autouse=True)
def one_thread():
    """NumPy's BLAS would stall on the cores that the test processes share."""
    with threadpool_limits(1):
        yield


def percentages(capsys):
    return [float(number) for number in re.findall(r"([\d.]+)%", capsys.readouterr().out)]


def test_the_photograph_is_pooled_and_unpooled(rng, tmp_path):
    photograph = rng.integers(1, 256, (16, 16, 3), np.uint8)
    _, pooled, unpooled, _ = pool_photograph.stages(photograph).values()
    assert np.count_nonzero(unpooled) == pooled.size
    assert np.array_equal(unpooled[unpooled > 0], photograph[unpooled > 0])
    pool_photograph.main(tmp_path / "stages.png")
    with Image.open(tmp_path / "stages.png") as picture:
        assert picture.width > 4 * pool_photograph.PANEL


@pytest.mark.parametrize("example", [filter_photograph, rolling_co2])
def test_the_filters_and_statistics_are_drawn(example, tmp_path):
    example.main(tmp_path / "picture.png")
    with Image.open(tmp_path / "picture.png") as picture:
        assert len(picture.getcolors(2**24)) > 100


def test_the_photographs_are_aligned(tmp_path, capsys):
    align_photographs.main(tmp_path / "picture.png")
    before, after = map(float, re.findall(r"0\.\d+", capsys.readouterr().out)[:2])
    assert after < 0.03 < 0.1 < before


def test_both_digit_networks_take_the_same_steps(rng):
    images, labels = rng.standard_normal((128, 8, 8, 1), "float32"), rng.integers(10, size=128)
    ours = train_digits.train(train_digits.WithKernels(), images, labels, epochs=1)
    plain = train_digits.train(train_digits.WithNumPy(), images, labels, epochs=1)
    for got, want in zip(ours, plain, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_digits_are_learnt(capsys):
    train_digits.main(epochs=5)
    ours, plain = percentages(capsys)
    assert ours > 80 and abs(ours - plain) < 1


def test_word_vectors_are_learnt(capsys):
    train_embeddings.main(epochs=1)
    untrained, trained = percentages(capsys)
    assert untrained < 20 and trained > 30
