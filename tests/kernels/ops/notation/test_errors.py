"""What `define` and its ops refuse, and where their messages point."""

import random

import numpy as np
import pytest

import adjoint_kernels as K


def underlined(caught):
    *_, line, carets = str(caught.value).split("\n")
    return "".join(c for c, mark in zip(line, carets, strict=False) if mark == "^")


@pytest.mark.parametrize(
    ("text", "message", "part"),
    [
        ("O(i) += A(i)", "one of the operators", "+="),
        ("O(i) *=! A(i)", "one of the operators", "*=!"),
        ("O(i) == A(i)", "one of the operators", "=="),
        ("A(i)", "one of the operators", "A(i)"),
        ("O(i) = A(i) = A(i)", "no meaning", "="),
        ("O[i] = A(i)", "round brackets", "["),
        ("O(i) # note = A(i)", "no meaning", "#"),
        ("O(i) = A(i)\0", "no meaning", " "),
        ("O(i) = __import__('os')", "no meaning", "'"),
        ("O(i) = A(0.5 * i)", "no meaning", "."),
        ("O(i) = A(i", "never closed", "("),
        (" = A(i)", "each side", "="),
        ("2 * O(i) = A(i)", "the left side", "2 * O(i)"),
        ("A(i) = A(i)", "is the output", "A"),
        ("O(i) = A(i) * O(i)", "not one of the operands", "O"),
        ("Ö(é) = A(é) *\n  B(é)", "not one of the operands, which are A", "B"),
        ("O(i) = A(i) + A(i)", "a product of operands", "A(i) + A(i)"),
        ("O(i) = 2 * A(i)", "a product of operands", "2"),
        ("O(i) = A(i / 2)", "a subscript is made of", "i / 2"),
        ("O(i) = A(i ** 2)", "a subscript is made of", "i ** 2"),
        ("O(i) = A(2i)", "a subscript is made of", "2i"),
        ("O(i) = A(*i)", "a subscript is made of", "*i"),
        ("O(i) = A(**i)", "a plain list", "A(**i)"),
        ("O(i) = A(i % 0)", "divides by zero", "i % 0"),
        ("O(i) = A(i + 9223372036854775808)", "overflows 64 bits", "9223372036854775808"),
        ("O(i) = A(i, j)", "= reduces nothing", "j"),
    ],
)
def test_bad_text(text, message, part):
    with pytest.raises(ValueError, match=message) as caught:
        K.define(text, "A")
    assert underlined(caught) == part


@pytest.mark.parametrize(
    "subscript",
    ["(" * 5000 + "i" + ")" * 5000, "-" * 50_000 + "i", "i" + "+i" * 20_000, "A(" * 150 + ")" * 150, "9" * 5000],
    ids=["brackets", "signs", "sum", "lookups", "digits"],
)
def test_huge_text_gets_a_short_error(subscript):
    with pytest.raises(ValueError, match=r"nested|overflows") as caught:
        K.define(f"O(i) = A({subscript})", "A")
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((b"O(i) = A(i)", "A"), TypeError, "must be a string"),
        (("O(i) = A(i)", ["A"]), TypeError, "string of its own"),
        (("O(i) = A(i)", "A", "A"), ValueError, "given twice"),
        (("O(i) = A(i)", "A", "B"), ValueError, "'B' is never read"),
    ],
)
def test_bad_names(arguments, error, message):
    with pytest.raises(error, match=message):
        K.define(*arguments)


@pytest.mark.parametrize(
    ("text", "index", "shape", "error", "message", "part"),
    [
        ("O(I(i)) +=! A(i)", [0, 1, 2], None, ValueError, "shape= must give its size", "I(i)"),
        ("O(i, I(i)) +=! A(i)", [0, 1, 2], (3, None), ValueError, "shape= must give its size", "I(i)"),
        ("O(I(i)) +=! A(i)", [0, 1, 2], (3, 3), ValueError, "O has 1 subscripts", "O(I(i))"),
        ("O(I(i)) +=! A(i)", [0, 1], 3, ValueError, "i has range 2 from axis 0 of I, but 3 from axis 0 of A", "i"),
        ("O(i) = A(I(i))", [0, 1], 3, ValueError, "but 3 from axis 0 of shape", "i"),
        ("O(i) +=! A(i + k) * I(k)", [0, 1], None, ValueError, "i has no range", "i"),
        ("O(i) +=! A(i + k) * I(i)", [0, 1], None, ValueError, "k has no range", "i + k"),
        ("O(i) = A(I(i))", [[0]], None, ValueError, r"I has shape \(1, 1\), but is given 1", "I(i)"),
        ("O(i) = A(I(i))", [0.0], None, TypeError, "I has dtype float64", "I(i)"),
        ("O(i) = A(I(i))", [0, 3], None, IndexError, r"at i=1, I\(i\) is 3, outside the valid range \[0, 3\)", "I(i)"),
        ("O(i) = A(I(i) - 1)", [1, 0], None, IndexError, "at i=1, .* is -1", "I(i) - 1"),
        ("O(i) = A(I(i + 1))", [1, 0], 2, IndexError, "is 2, .* of axis 0 of I", "i + 1"),
        ("O(i) = A(3) * I(i)", [1], None, IndexError, "^3 is 3", "3"),
        ("O(I(i)) = A(i)", [0, 1, 2], 2, IndexError, "at i=2, .* of axis 0 of O", "I(i)"),
        ("O(b) +=! A(I(b, n))", [[0, 1], [5, 0]], None, IndexError, "at b=1, n=0, .* is 5", "I(b, n)"),
        ("O(I(n), r) +=! A(r)", [0, -1], (2, 3), IndexError, "at n=1, .* is -1", "I(n)"),
        ("O(i) = A(i // I(i))", [1, 0], None, ValueError, "at i=1, .* divides by zero", "i // I(i)"),
        ("O(i) = A(I(i) * 4 % 3)", [1, 2**62], None, ValueError, "at i=1, .* overflows", "I(i) * 4"),
        ("O(i) = A(I(i) // -1 % 3)", [-(2**63)], None, ValueError, "overflows", "I(i) // -1"),
        ("O(i) = A(I(i) - 1)", np.array([2**63], np.uint64), None, ValueError, "overflows", "I(i)"),
    ],
)
def test_bad_calls(backend, text, index, shape, error, message, part):
    with pytest.raises(error, match=message) as caught:
        K.define(text, "A", "I")(np.ones(3), index, shape=shape)
    assert underlined(caught) == part


def test_wrong_arguments():
    outer = K.define("O(i) +=! A(j) * A(k)", "A")
    with pytest.raises(TypeError, match="takes 1 operands, but was given 2"):
        outer([1], [1])
    with pytest.raises(TypeError, match="only shape by name, not out"):
        outer([1], out=None)
    with pytest.raises(ValueError, match="overflows 64 bits"):
        outer(np.broadcast_to(1, 2**32), shape=1)


def test_large_subscripts_that_fit_are_exact():
    table = np.arange(7)
    assert K.define("O(i) = A(I(i) % 7)", "A", "I")(table, np.array([2**64 - 1], np.uint64)) == (2**64 - 1) % 7
    assert K.define("O(i) = A(I(i) * J(i) % 7)", *"AIJ")(table, [2**62, 1], [1, 2**62]).tolist() == [2**62 % 7] * 2
    assert K.define("O(i) = A((I(i) + I(i)) % 7)", "A", "I")(table, np.array([127], np.int8)) == 254 % 7


def test_any_spelling():
    defined = K.define("\tout(in)MAX=!\n  données(in, +lambda * 01) *scale ()* données(in, lambda)", "données", "scale")
    got = defined(np.array([[1, -3], [2, 0]], np.float32), 0.5)
    assert (got.tolist(), got.dtype) == ([4.5, 2], np.float32)


def test_mutated_text_runs_or_is_refused_clearly():
    rng, ran = random.Random(0), 0
    pieces = [*"OAIijk0129()(),,+-*%/=! \n\0'é²", "//", "+=!", "max=!", "I(i)", "A(i, j)", "lambda", "9" * 18]
    for _ in range(3000):
        text = rng.choice(["O(I(i) % 2, j) +=! A(i, j)", "O(i, j) = A(I(i) // 2, -j + 2) * A(j, i)"])
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.randint(0, 2) :]
        try:
            result = K.define(text, "A", "I")(np.ones((3, 3)), [2, 0, 1], shape=(3, 3))
        except (ValueError, IndexError, TypeError) as error:
            assert str(error).endswith("^"), text
        else:
            ran += result.shape == (3, 3)
    assert ran > 100
