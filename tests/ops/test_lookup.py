import numpy as np
import pytest
from support.single_op import graph_of, ints, run, tensor, zeros
from support.tflite.oracle import litert
from support.tflite.writer import Net, write

from nnapy.graph import BadData
from nnapy.ops.evaluate import evaluate
from nnapy.ops.lookup import HashtableLookup, LshProjection, RandomMultinomial


# With the seed's four bytes, these rows reach each length that the hash treats differently.
@pytest.mark.parametrize("row_bytes", [1, 3, 4, 12, 13, 28, 29, 60, 61, 124, 125, 296])
@pytest.mark.parametrize(("kind", "code"), [("sparse", 1), ("dense", 2)])
def test_lsh_projection_matches_litert(row_bytes, kind, code):
    rng = np.random.default_rng(row_bytes)
    seeds, weights = rng.random((3, 16), np.float32), rng.random(5, np.float32)
    x = rng.integers(0, 256, (5, row_bytes), np.uint8)
    net = Net()
    inputs = [net.constant(seeds), net.input(x.shape, "uint8", scale=1), net.constant(weights)]
    net.outputs = [net.op("LSH_PROJECTION", inputs, net.tensor([1], "int32"), type=code)]
    actual = run(
        LshProjection(kind=kind), tensor(seeds), tensor(x, "uint8", 1), tensor(weights), like=ints(0)
    )
    np.testing.assert_array_equal(actual, litert(write(net))(x)[0])


@pytest.mark.parametrize("keys", [[-(2**31), 7, 2**31 - 1], [7, 2**31 - 1, -(2**31)], []])
def test_hashtable_lookup_finds_keys_in_any_order(keys):
    lookups = [2**31 - 1, 8, -(2**31), 7]
    inputs = [ints(lookups), ints(keys), ints(keys)]
    found, hits = evaluate(graph_of(HashtableLookup(), inputs, [ints(0), zeros(dtype="uint8")]), [])
    assert found.tolist() == [key if key in keys else 0 for key in lookups]
    assert hits.tolist() == [key in keys for key in lookups]


def draw(logits, seeds, samples=4000):
    return run(RandomMultinomial(samples=samples), tensor(logits), ints(seeds), like=ints(0))


def test_multinomial_follows_the_softmax_of_the_finite_logits():
    (samples,) = draw([[1000, -np.inf, 1000 + np.log(3), np.nan]], [1, -2])
    np.testing.assert_allclose(
        np.bincount(samples, minlength=4) / len(samples), [0.25, 0, 0.75, 0], atol=0.02
    )
    assert set(samples) == {0, 2}


def test_multinomial_depends_only_on_its_seeds():
    first, again, other = (draw([[0] * 9], seeds).tolist() for seeds in ([0, 0], [0, 0], [0, 1]))
    assert first == again != other


def test_multinomial_refuses_a_row_without_a_possible_class():
    with pytest.raises(BadData, match="must have a finite value"):
        draw([[0, 1], [-np.inf, np.nan]], [1, 2])
