"""Disturbs the loading of a model at random moments: `python -m support.stress TRIAL COUNT FOLDER`."""

import faulthandler
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np

rng = random.Random(0)
X = np.random.default_rng(0).random((1, 1024), np.float32)


def two_models():
    """Files that differ only in their weights, and the first one's answer."""
    from support.tflite import models

    from nnapy.tflite import Interpreter

    first = models.dense(1024, 600)
    reference = Interpreter(None, first)
    weights = reference.get_tensor(1)
    return first, first.replace(weights.tobytes(), (-weights).tobytes()), models.run(reference, X)[0]


def files(count, folder):
    """Each load gives one whole model's answers or a clear error, and leaves the cache right."""
    import nnapy

    first, second, expected = two_models()
    other, path, outcomes = nnapy.load(second)(X), folder / "model.tflite", Counter()

    def overwrite():
        with path.open("r+b", buffering=0) as file:
            file.write(second)

    changes = {
        "copy": lambda: path.write_bytes(second),
        "overwrite": overwrite,
        "cut": lambda: os.truncate(path, rng.randrange(len(first))),
        "touch": path.touch,
    }
    seconds = {True: 0.05, False: 0.01}
    for _ in range(count):
        path.write_bytes(first)
        if is_cold := rng.random() < 0.5:
            shutil.rmtree(folder / "cache")
        name, began, answers = rng.choice(list(changes)), time.monotonic(), []
        changer = threading.Timer(rng.random() ** 2 * seconds[is_cold], changes[name])
        changer.start()
        try:
            net = nnapy.load(path)
            answers += [net(X)]
            answers += [net(X.repeat(2, 0))[1:], net.compilation().run([X])[0]]
            seconds[is_cold] = time.monotonic() - began
        except (nnapy.BadData, nnapy.BadState) as error:
            assert name != "touch" and str(path) in str(error), error
        changer.join()
        # The second is right only if it was there before the file was read.
        wanted = other if answers and name != "touch" and np.array_equal(answers[0], other) else expected
        for answer in answers:
            np.testing.assert_allclose(answer, wanted, atol=1e-3)
        outcomes[name, "second" if wanted is other else "first" if len(answers) == 3 else "error"] += 1
        for content, answer in ((first, expected), (second, other)):
            np.testing.assert_array_equal(nnapy.load(content)(X), answer)
        np.testing.assert_allclose(nnapy.load(first)(X.repeat(2, 0))[1:], expected, atol=1e-3)
    print(sorted(outcomes.items()))


def descriptors(count, folder):
    import nnapy

    first, _, expected = two_models()
    (path := folder / "model.tflite").write_bytes(first)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    for net in [nnapy.load(path) for _ in range(count)]:
        np.testing.assert_array_equal(net(X), expected)


def cold_load(folder):
    import nnapy

    # Not np.testing, which would be a late import of this program's own.
    assert np.allclose(
        nnapy.load(folder / "model.tflite")(X), np.fromfile(folder / "y", np.float32), atol=1e-4
    )


def _prepared(folder):
    first, _, expected = two_models()
    (folder / "model.tflite").write_bytes(first)
    expected.tofile(folder / "y")


def _fresh_process(trial, number, folder):
    shutil.rmtree(folder / "cache", ignore_errors=True)
    command = [sys.executable, "-m", "support.stress", trial, str(number), folder]
    return float(subprocess.run(command, check=True, timeout=300, stdout=subprocess.PIPE).stdout or 0)


def timed_load(_, folder):
    import nnapy  # noqa: F401

    began = time.monotonic()
    cold_load(folder)
    print(time.monotonic() - began)


def forks(count, folder):
    _prepared(folder)
    seconds = _fresh_process("timed_load", 0, folder)
    for _ in range(0, count, 2):
        _fresh_process("two_forks", int(rng.random() * seconds * 1e6), folder)


def two_forks(microseconds, folder):
    """While another thread loads, each child loads too."""
    import nnapy  # noqa: F401

    (loader := threading.Thread(target=cold_load, args=[folder])).start()
    children = []
    for share in (0.7, 0.3):
        time.sleep(share * microseconds / 1e6)
        children.append(os.fork())
        if not children[-1]:
            faulthandler.register(signal.SIGALRM, chain=True)
            signal.alarm(60)
            try:
                cold_load(folder)
                os._exit(0)
            finally:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
    loader.join()
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]


def interrupts(count, folder):
    _prepared(folder)
    seconds = _fresh_process("timed_load", 0, folder)
    for _ in range(count):
        _fresh_process("one_interrupt", int(rng.random() * seconds * 1e6) + 1, folder)


def one_interrupt(microseconds, folder):
    """It arrives as itself, and the next load works."""
    import nnapy  # noqa: F401

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, microseconds / 1e6)
        cold_load(folder)
        time.sleep(signal.getitimer(signal.ITIMER_REAL)[0] + 1)
        sys.exit("the interrupt was lost")
    except KeyboardInterrupt:
        cold_load(folder)


def discarded_interrupt(_, folder):
    """One that Python discards arrives all the same, but only if it was in our code."""
    from nnapy.lazy import cached_attribute

    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    class Lazy:
        ours = cached_attribute(lambda _: bool(Interrupted()))

    Interrupted()
    time.sleep(0.05)
    try:
        assert Lazy().ours
        for _ in range(3000):
            time.sleep(0.01)
        sys.exit("the interrupt was lost")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    os.environ["NNAPY_CACHE_DIR"] = f"{sys.argv[3]}/cache"
    globals()[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
