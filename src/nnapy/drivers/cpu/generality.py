"""How general the code for some inputs is. That follows from the inputs alone, never from earlier ones."""

from collections.abc import Iterator, Sequence

from nnapy.compiler.support import is_small, parameter_inputs
from nnapy.drivers.specialising import InputKey, InputKeys
from nnapy.graph import Array, Graph, Shape

# No tensor is this long, and the rules say so. A longer length would not fit the code's arithmetic.
LONGEST = 1 << 40


class Generality:
    """Each tier serves the inputs that the one before it turns down:

    1. Every axis that the graph leaves open stays open, unless it is empty.
    2. An axis of length 1 is fixed too, since it may be broadcast or squeezed.
    3. Every length is fixed, and so is the value of each small input that an attribute depends on.
    """

    def __init__(self, graph: Graph) -> None:
        self._declared = [operand.shape for operand in graph.parameters]
        # The inputs whose values all code is made for, and the others whose values the last tier's is.
        self.parameters = set(parameter_inputs(graph, reads_sizes=True))
        self.bounds = {n for n in parameter_inputs(graph) if is_small(graph.parameters[n])} - self.parameters

    def tiers(
        self, shapes: Sequence[Shape | None], values: Sequence[Array | None] | None
    ) -> Iterator[tuple[InputKeys, list[int]]]:
        """The keys of each, and the lengths that they leave open. Without values, those that need none."""
        before = None
        for longest_fixed in (0, 1, LONGEST):
            by_value = self.parameters | self.bounds if longest_fixed == LONGEST else self.parameters
            if by_value and values is None:
                return
            keys: list[InputKey | None] = []
            lengths: list[int] = []
            for place, (shape, declared) in enumerate(zip(shapes, self._declared, strict=True)):
                value = values[place] if values and place in by_value else None
                if shape is None:
                    keys.append(None)
                elif value is not None or (declared is not None and len(declared) != len(shape)):
                    keys.append(InputKey(shape, None if value is None else value.tobytes()))
                else:
                    pattern = list[int | None](shape)
                    for axis, length in enumerate(shape):
                        if longest_fixed < length < LONGEST and (declared is None or declared[axis] is None):
                            pattern[axis] = None
                            lengths.append(length)
                    keys.append(InputKey(tuple(pattern)))
            if keys != before:
                yield tuple(keys), lengths
            before = keys
