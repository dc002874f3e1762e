"""Every test here runs under the validation layer, and fails if that prints anything."""

import os

import pytest

import nnapy

# Read when the instance is made, which the first test to list the devices does.
os.environ["VK_INSTANCE_LAYERS"] = "VK_LAYER_KHRONOS_validation"


@pytest.fixture(scope="session")
def gpu():
    try:
        return nnapy.device("nnapy-vulkan")
    except nnapy.UnavailableDevice as error:
        pytest.skip(str(error))


@pytest.fixture
def variant(gpu):
    """Makes a driver that takes the device to have other limits and features."""
    return lambda **changes: type(gpu)(gpu.physical, target=gpu.target._replace(**changes))


@pytest.fixture(autouse=True)
def no_validation_message(gpu, capfd):
    import vulkan

    if not any(each.layerName.endswith("validation") for each in vulkan.vkEnumerateInstanceLayerProperties()):
        pytest.skip("needs the Vulkan validation layers")
    yield
    printed = "".join(capfd.readouterr())
    assert "Validation " not in printed, printed
