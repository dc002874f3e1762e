"""`nnapy devices`."""

from nnapy.cli.columns import table
from nnapy.cli.options import Json
from nnapy.cli.terminal import print_json, say


def devices(json: Json = False) -> None:
    """List the devices, and any driver that failed to load."""
    from nnapy import runtime

    found = [
        {
            "name": device.name,
            "type": device.type.name.lower(),
            "feature_level": int(device.feature_level.name.removeprefix("LEVEL_")),
            "version": device.version,
        }
        for device in runtime.devices()
    ]
    unavailable = runtime.unavailable_drivers()
    if json:
        print_json({"devices": found, "unavailable": unavailable})
        return
    table(["Device", "Type", ">Feature level", "Version"], [list(device.values()) for device in found])
    for name, reason in unavailable.items():
        say(f"{name} is unavailable: {reason}")
