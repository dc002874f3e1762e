"""The kernels that steer a run: they find and check sizes, jump, and move the ports of loops."""

from nnapy.compiler.ir.steps import Measure
from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.cpu.abi import NEVER, Block, CallWords, RunStatus
from nnapy.drivers.cpu.codegen.ir import I1, I8, I64, PTR, Index, Type, Value, greater, lesser
from nnapy.drivers.cpu.codegen.schedule.flattening import Jump, Steering, Turn
from nnapy.drivers.cpu.codegen.targets.base import Target
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.codegen.vectors.sizes import SizeValues
from nnapy.graph.size import is_open

# A number from data is held within this. No tensor is as long, so every rule treats the two alike.
FARTHEST = 1 << 48
# A product beyond this fails the measure, so that no sum of products can wrap around and pass it.
LARGEST_PRODUCT = 2.0**56


class SteeringRoutine(Routine):
    def __init__(self, target: Target) -> None:
        super().__init__(target, (), ())

    def word(self, record: Value, word: Index, type: Type = I64) -> Value:
        """A word that may have changed since the function was entered."""
        return self.effect(type, f"load {type}, {self.address(record, word, I64)}")

    def set_word(self, record: Value, word: Index, value: Index) -> None:
        self.store(self.constant(I64, value), self.address(record, word, I64))

    def stop_if(self, condition: Value, status: int) -> None:
        with self.when(condition):
            self.set_word(self.control, Block.STATUS, status)
            self.leave()

    def lacks_room(self, slot: Value, nbytes: Index) -> Value:
        """Whether the slot must grow. If so, its room says by how much."""
        rooms = self.load(PTR, self.address(self.control, Block.ROOMS, I64))
        is_cramped = self.word(rooms, slot) < nbytes
        with self.when(is_cramped):
            self.set_word(rooms, slot, -greater(nbytes, 1))
        return is_cramped

    def jump_if(self, condition: Value) -> None:
        with self.when(condition):
            stages = self.word(self.control, Block.STAGES, PTR)
            self.set_word(
                self.control, Block.CURSOR, self.address(stages, self.argument(CallWords.TARGET), I64)
            )
            self.leave()


def grows(buffer: RawBuffer) -> bool:
    """Whether it lies in a slot that grows."""
    return is_open(buffer.home.size) and not buffer.external


class _Measurer(SteeringRoutine):
    """Notes whether any product is too large."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.is_unmet = self.constant(I1, False)

    def binary(self, opcode: str, left: Value, right: Value | float) -> Value:
        if opcode == "mul":
            first, second = (
                self.convert("sitofp", self.constant(I64, x), Type("double")) for x in (left, right)
            )
            self.is_unmet |= self.compare("ogt", self.intrinsic("fabs", first * second), LARGEST_PRODUCT)
        return super().binary(opcode, left, right)


def steered(line: Steering, target: Target) -> Routine:
    if isinstance(line, Measure):
        return _measure(_Measurer(target), line)
    f = SteeringRoutine(target)
    if isinstance(line, Jump):
        _jump(f, line)
    else:
        _turn(f, line)
    return f


def _measure(f: _Measurer, measure: Measure) -> Routine:
    size = SizeValues(f)
    for unknown, view in measure.read:
        stored = f.load(Type.of(view.dtype), f.element(view, []))
        if view.dtype.kind == "i":
            value = lesser(
                greater(f.convert("sext", stored, I64), f.constant(I64, -FARTHEST)), f.constant(I64, FARTHEST)
            )
        else:
            value = f.intrinsic(
                "umin", f.convert("zext", stored, I64), 1 if view.dtype.kind == "b" else FARTHEST
            )
        size.known[unknown] = value
        f.store(value, size.word(unknown))
    for required in dict.fromkeys(measure.required):
        is_negative = f.constant(I64, size(required)) < 0
        f.is_unmet |= is_negative
    values = [(size.word(unknown), f.constant(I64, size(length))) for unknown, length in measure.assigned]
    with f.when(f.is_unmet):
        f.set_word(f.control, Block.MEASURE, f.argument(CallWords.TARGET))
    f.stop_if(f.is_unmet, RunStatus.UNMET)
    for word, value in values:
        f.store(value, word)
    return f


def _jump(f: SteeringRoutine, jump: Jump) -> None:
    if jump.condition is None:
        if jump.is_timing:
            f.set_word(f.control, Block.LOOP_EXPIRY, 0)
        f.jump_if(f.constant(I1, True))
        return
    f.jump_if(f.load(I8, f.element(jump.condition, [])).differs(0))
    if jump.is_timing:
        f.set_word(f.control, Block.LOOP_EXPIRY, NEVER)


def _turn(f: SteeringRoutine, turn: Turn) -> None:
    counter = SizeValues(f).word(turn.counter)
    number = f.constant(I64, 0 if turn.is_first else f.word(counter, 0) + 1)
    for _, outer in turn.loop.outputs if turn.is_first else ():
        if grows(outer.buffer):
            f.stop_if(f.lacks_room(f.slot(outer.buffer), f.size(outer.buffer.nbytes)), RunStatus.CRAMPED)
    f.store(number, counter)
    for inner, outer in (*turn.loop.inputs, *turn.loop.outputs):
        f.set_word(f.control, f.slot(inner) + Block.BASES, f.element(outer, [number]))
    is_over = number >= f.size(turn.loop.length)
    f.jump_if(is_over if turn.is_first else is_over ^ 1)
