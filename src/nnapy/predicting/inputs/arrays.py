"""Arrays, which reach the model unchanged once they are known to fit."""

import zipfile

import numpy as np

from nnapy.graph import Array, BadData, limits
from nnapy.loading.loaded import LoadedModel
from nnapy.predicting.inputs.files import InputFile


def read_array(file: InputFile, net: LoadedModel, name: str) -> Array:
    try:
        if isinstance(file.content, np.ndarray):
            array = file.content
        elif file.content is not None:
            array = np.lib.format.read_array(file.open(), allow_pickle=False)
        else:  # Mapping checks the header against the file's size before any memory is taken.
            array = np.lib.format.open_memmap(file.path, "r")
    except (ValueError, EOFError) as error:
        raise BadData(f"not a .npy file of numbers ({error})") from None
    return _fitted(array, net, name)


def read_archive(file: InputFile, net: LoadedModel) -> list[Array]:
    """All of the model's inputs."""
    with file.open() as stream:
        try:
            archive = np.lib.npyio.NpzFile(stream)
        except zipfile.BadZipFile:
            raise BadData("not a .npz file") from None
        names = list(net.inputs)
        keys = archive.files if len(archive.files) == len(names) == 1 else names
        if sorted(archive.files) != sorted(keys):
            raise BadData(f"it holds the arrays {archive.files}, but the model's inputs are {names}")
        for member in archive.zip.infolist() if archive.zip else ():
            limits.TENSOR_BYTES.check(member.file_size, repr(member.filename))
        return [_fitted(archive[key], net, name) for name, key in zip(names, keys, strict=True)]


def _fitted(array: Array, net: LoadedModel, name: str) -> Array:
    """`array`, if it differs from the input only in its batch and in axes that the model leaves open."""
    operand, given = net.inputs[name], f"{array.dtype.name}{list(array.shape)}"
    if operand.dims == (1, *array.shape):
        array = array[None]
    wanted = operand._replace(shape=net.entry_point.inputs[name].pattern)
    fits = array.ndim == operand.rank and wanted.admits((*operand.dims[:1], *array.shape[1:]))
    is_text = array.dtype.kind == operand.dtype.kind == "S"
    if not fits or not (is_text or array.dtype.name == operand.dtype.name):
        raise BadData(f"the model's input is {wanted._replace(name=name)}, but the file holds {given}")
    return np.array(array, array.dtype.newbyteorder("="), order="C")
