"""Works out open sizes, from the values that a run has for its unknowns."""

from nnapy.drivers.cpu.abi import Block
from nnapy.drivers.cpu.codegen.ir import I64, PTR, Builder, Index, Value, greater
from nnapy.graph.size import Atom, Unknown, evaluated


class SizeValues:
    """Each atom is computed once, where `builder` then stands."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.known: dict[Atom, Value] = {}

    def __call__(self, size: int) -> Index:
        return evaluated(size, self.atom)

    def word(self, unknown: Unknown) -> Value:
        """The address of an unknown."""
        b = self.builder
        words = b.load(PTR, b.address(Value(b, PTR, "%block"), Block.UNKNOWNS, I64))
        return b.address(words, unknown.number, I64)

    def atom(self, atom: Atom) -> Value:
        if atom not in self.known:
            if isinstance(atom, Unknown):
                value: Index = self.builder.load(I64, self.word(atom))
            else:
                first, *divisor = map(self, atom.args)
                value = first // greater(divisor[0], 1) if divisor else greater(first, 0)
            self.known[atom] = self.builder.constant(I64, value)
        return self.known[atom]
