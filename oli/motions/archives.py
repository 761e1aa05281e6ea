"""Read the arrays in .npz, .npy and .pkl files, without running anything that they name."""

import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from oli import InputError

# All that a pickle may call: what NumPy rebuilds its arrays with.
REBUILDERS = {
    "dtype": np.dtype,
    "ndarray": None,  # only ever an argument of `_reconstruct`
    "_reconstruct": lambda *_: np.empty(0),
    "scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
    "_frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
        shape, order=order
    ),
}


class ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in REBUILDERS:
            return REBUILDERS[name]
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
            return lambda text, _: text.encode("latin-1")
        raise InputError(
            f"loading it would run {module}.{name}; "
            "save it with NumPy arrays, lists and numbers only"
        )


def read_npy(file: IO[bytes]) -> np.ndarray:
    """As `np.load`, but an array of objects goes through `ArrayUnpickler`."""
    old = np.lib.format.read_magic(file) == (1, 0)
    dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
        file
    )[2]
    if dtype.hasobject:
        return ArrayUnpickler(file).load()
    file.seek(0)
    return np.lib.format.read_array(file)


def read_arrays(path: Path) -> Any:
    """What the file holds: a dictionary of arrays, if it is a motion."""
    with open(path, "rb") as file:
        try:
            if path.suffix.lower() == ".pkl":
                return ArrayUnpickler(file).load()
            if path.suffix.lower() == ".npy":
                return read_npy(file)[()]
            with zipfile.ZipFile(file) as archive:
                names = archive.namelist()
                return {name.removesuffix(".npy"): read_npy(archive.open(name)) for name in names}
        except InputError:
            raise
        except Exception as error:  # a damaged pickle can raise nearly anything
            cause = type(error).__name__
            raise InputError(f"it is cut off or damaged ({cause}); export it again") from error
