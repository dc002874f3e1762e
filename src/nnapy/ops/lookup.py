"""Hashing and sampling."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape
from nnapy.ops.base.checks import check_positive, check_rank, fixed_count, given
from nnapy.ops.base.fingerprint import fingerprint64
from nnapy.ops.base.sizes import FLOATING, INT32, Sizes
from nnapy.ops.nnapi.rules import quantized_as, quantized_like
from nnapy.ops.nnapi.signature import F16, F32, FLOATS, I32, Q8, Attribute, Data, Signature, coded, since
from nnapy.ops.sampling import drawn_classes


class HashtableLookup(Op):
    """lookups, keys, values -> the row of each lookup's key (stored zeros if it has none), hits."""

    name = "HASHTABLE_LOOKUP"
    compiled = sequential = True
    nnapi = Signature(
        10,
        [Data("lookups", I32), Data("keys", I32), Data("values")],
        since(1, F32, I32, Q8),
        outputs=[Data("output"), Data("hits", Q8)],
        scope=[quantized_like(2, position=0), quantized_as(1, position=1)],
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        lookups, keys, values = fixed_count(inputs, 3)
        count, *row = check_rank("values", values, 1, or_more=True)
        sizes = Sizes()
        sizes.match("lookups", lookups, "lookups", kind=INT32)
        sizes.match("keys", keys, count, kind=INT32)
        return [(sizes["lookups"], *row), (sizes["lookups"],)]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        lookups, keys, values = (operand.data for operand in given(inputs))
        hits = np.isin(lookups, keys)
        # NNAPI asks for sorted keys. Sorting them here makes unsorted ones work too.
        order = keys.argsort(kind="stable")
        found = np.zeros(outputs[0].dims, outputs[0].dtype)
        found[hits] = values[order[keys.searchsorted(lookups[hits], sorter=order)]]
        return [found, hits.astype(outputs[1].dtype)]


class LshProjection(Op):
    """seeds [functions, bits], input, weights -> the sign of the weighted hashes of the input's rows.

    "dense" gives each bit. The sparse kinds pack a function's bits into a number, to which "sparse"
    adds an offset that keeps the functions apart.
    """

    name = "LSH_PROJECTION"
    kind: Literal["sparse_deprecated", "dense", "sparse"]

    nnapi = Signature(
        15,
        [
            Data("seeds"),
            Data("x", (F16, F32, I32, Q8)),
            Data("weights", optional=True),
            coded("kind", {1: "sparse_deprecated", 2: "dense", 3: "sparse"}),
        ],
        since(1, *FLOATS),
        outputs=[Data("output", I32)],
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        seeds, x, weights = fixed_count(inputs, 2, 3)
        sizes = Sizes()
        sizes.match("seeds", seeds, "functions", "bits", kind=FLOATING)
        sizes.match_if_given("weights", weights, check_rank("input", x, 1, or_more=True)[0], kind=FLOATING)
        if sizes["bits"] > 32:
            raise BadData(f"a hash function must have at most 32 bits, not {sizes['bits']}")
        return [(sizes["functions"] * (sizes["bits"] if self.kind == "dense" else 1),)]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        seeds, x, *weights = (operand.data for operand in given(inputs))
        rows = np.ascontiguousarray(x).reshape(len(x), math.prod(x.shape[1:])).view(np.uint8)
        keys = np.pad(rows, ((0, 0), (4, 0)))
        bits: Array = np.empty(seeds.shape, np.int64)
        for index, seed in np.ndenumerate(seeds):
            keys[:, :4] = np.array([seed], "<f4").view(np.uint8)
            hashes = fingerprint64(keys).view(np.int64).astype(np.float64)
            bits[index] = (hashes * weights[0] if weights else hashes).sum() > 0
        functions, width = bits.shape
        if self.kind == "dense":
            return [bits.ravel().astype(outputs[0].dtype)]
        offsets = np.arange(functions) << width if self.kind == "sparse" else 0
        return [(bits @ (1 << np.arange(width)[::-1]) + offsets).astype(outputs[0].dtype)]


class RandomMultinomial(Op):
    """logits [batch, classes], two seeds -> `samples` classes for each row. Equal seeds, equal draws."""

    name = "RANDOM_MULTINOMIAL"
    samples: int

    nnapi = Signature(
        74,
        [Data("logits"), Attribute("samples"), Data("seeds", I32)],
        since(3, *FLOATS),
        outputs=[Data("output", I32)],
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        logits, seeds = fixed_count(inputs, 2)
        sizes = Sizes()
        sizes.match("logits", logits, "batch", "classes", kind=FLOATING)
        sizes.match("seeds", seeds, 2, kind=INT32)
        sizes.at_least(1, "classes")
        check_positive("number of samples", self.samples, or_zero=True)
        return [(sizes["batch"], self.samples)]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        logits, seeds = (operand.data for operand in given(inputs))
        if not np.isfinite(logits).any(axis=1).all():
            raise BadData("each row of the logits must have a finite value")
        uniform = np.random.default_rng(seeds.astype(np.uint32)).random(outputs[0].dims)
        return [drawn_classes(logits, uniform, outputs[0].dtype)]
