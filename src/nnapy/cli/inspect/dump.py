"""`nnapy inspect --dump`."""

from nnapy.cli.terminal import say
from nnapy.graph import BadData
from nnapy.runtime import Compilation


def show_dump(compilation: Compilation, form: str) -> None:
    dumps = [(part.device.name, part.prepared.dump(form)) for part in compilation.plan.partitions]
    if all(text is None for _, text in dumps):
        raise BadData(f"no device that runs this model can dump {form!r}")
    for number, (device, text) in enumerate(dumps):
        if len(dumps) > 1:
            say(f"# partition {number} on {device}{'' if text is not None else f', which has no {form}'}")
        for line in (text or "").expandtabs().splitlines():
            say(line)
