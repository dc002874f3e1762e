"""Constants in the device's own memory, where all images that have the same ones share them."""

from nnapy.drivers.sharing import laid_end_to_end, worth_using
from nnapy.drivers.vulkan.buffers import upload
from nnapy.drivers.vulkan.device import Address, Device
from nnapy.drivers.vulkan.memory import Use
from nnapy.drivers.weights import Weights


def resident(device: Device, weights: Weights) -> list[Address]:
    """Where each constant is. Only those that the device lacks are sent."""
    missing, places = dict(zip(weights.digests, weights.constants(), strict=True)), {}
    offers = [(allocation, allocation.nbytes, allocation.index) for allocation in device.constants.all()]
    for allocation in worth_using(offers, missing):
        for digest in allocation.index.keys() & missing.keys():
            places[digest] = allocation, allocation.index[digest]
            del missing[digest]
    if missing:
        index, parts = laid_end_to_end(missing, device.alignment)
        allocation = device.allocate(sum(map(len, parts)), Use.DEVICE)
        upload(device, parts, allocation)
        allocation.index = index
        device.constants.add(allocation.serial, allocation)
        places |= {digest: (allocation, start) for digest, start in index.items()}
    return [places[digest] for digest in weights.digests]
