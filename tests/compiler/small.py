"""Small models, and what the compiler prints for them."""

import textwrap

import numpy as np

import nnapy
from nnapy.compiler.ir.printing import printed
from nnapy.compiler.lowering import lower


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape)


def graph_of(model, *outputs):
    model.output(*outputs)
    return nnapy.Compilation(model.finish(), devices=["nnapi-reference"]).graph


def steps(model, *outputs, **options):
    return printed(lower(graph_of(model, *outputs), **options))


def text(lines):
    return textwrap.dedent(lines).strip()
