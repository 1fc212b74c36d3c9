"""`save` and `load`, in PyTorch's own format: a zip of one pickle and of the storages that it names."""

from __future__ import annotations

import io
import os
import pickle
import pickletools
import struct
import zipfile
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import IO, Any

from . import _types
from ._absent import absent
from ._elements import upload
from ._from_data import frombuffer
from ._link import engine_device, has_gpu, request
from .storage import STORAGE_TYPES, TypedStorage, UntypedStorage, type_of

__getattr__ = absent(__name__)

File = str | os.PathLike[str] | IO[bytes]

MAP_SHARED, MAP_PRIVATE = 1, 2
# PyTorch gives the CPU and CUDA these priorities, and the lowest comes first.
_PRIORITIES = {"cpu": 10, "cuda": 20}
# What a file from before PyTorch 1.6 starts with.
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_SAFE = {
    *("collections.OrderedDict", "collections.Counter", "_codecs.encode", "torch.Size", "torch.device", "torch.Tensor"),
    *("builtins.set", "builtins.bytearray", "builtins.complex", "torch.nn.parameter.Parameter"),
    *(
        f"torch._utils._rebuild_{name}"
        for name in ("tensor", "tensor_v2", "tensor_v3", "parameter", "parameter_with_state")
    ),
    *("torch._tensor._rebuild_from_type_v2", "torch._utils._rebuild_sparse_tensor", "torch.serialization._get_layout"),
    *(f"torch.{name}" for name in (*_types.DTYPES, *STORAGE_TYPES)),
}
_allowed: dict[str, Any] = {}
_settings: dict[str, Any] = {"crc32": True, "endianness": None, "skips_data": False, "mmap": MAP_PRIVATE}
# Priorities, with the functions that name a storage's place in a file and that put it back there.
_packages: list[tuple[int, Callable[[Any], str | None], Callable[[Any, str], Any]]] = []

LoadEndianness = Enum("LoadEndianness", "NATIVE LITTLE BIG")


def get_crc32_options() -> bool:
    return bool(_settings["crc32"])


def set_crc32_options(compute_crc32: bool) -> None:
    """Whether `save` lists a checksum for each record, which `load` then checks."""
    _settings["crc32"] = compute_crc32


def get_default_load_endianness() -> LoadEndianness | None:
    return _settings["endianness"]


def set_default_load_endianness(endianness: LoadEndianness | None) -> None:
    """The byte order of files that do not state theirs."""
    if endianness is not None and not isinstance(endianness, LoadEndianness):
        raise TypeError(f"expected a LoadEndianness or None, but got {endianness!r}")
    _settings["endianness"] = endianness


def get_default_mmap_options() -> int:
    return int(_settings["mmap"])


class set_default_mmap_options:
    """With MAP_SHARED, a write to a tensor of `load(mmap=True)` goes to its file: from now on, or inside its block."""

    def __init__(self, flags: int) -> None:
        if flags not in (MAP_SHARED, MAP_PRIVATE):
            raise ValueError(f"expected mmap.MAP_PRIVATE or mmap.MAP_SHARED, but got {flags}")
        self._outer, _settings["mmap"] = _settings["mmap"], flags

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _settings["mmap"] = self._outer


def register_package(
    priority: int, tagger: Callable[[Any], str | None], deserializer: Callable[[Any, str], Any]
) -> None:
    """`tagger` may name a storage's place for `save`, and `deserializer` may move a storage to such a place for `load`."""
    _packages.append((priority, tagger, deserializer))
    _packages.sort(key=lambda package: package[0])


def _packages_before(location: str) -> list[Any]:
    return [each for each in _packages if each[0] < _PRIORITIES.get(location.partition(":")[0], each[0] + 1)]


def _location_of(storage: TypedStorage) -> str:
    own = str(storage.device)
    return next(filter(None, (tagger(storage.untyped()) for _, tagger, _ in _packages_before(own))), own)


def _restored(data: bytes, kind: _types.dtype, location: str, map_location: Any) -> TypedStorage:
    shape = [len(data) // kind.itemsize]
    for _, _, deserializer in _packages_before(location) if map_location is None else ():
        if (placed := deserializer(UntypedStorage.of(upload(data, shape, kind, "cpu")), location)) is not None:
            return TypedStorage.of(placed.row.view(kind) if placed.row.dtype is not kind else placed.row)
    return TypedStorage.of(upload(data, shape, kind, _place(location, map_location)))


def _shared_with(file: IO[bytes], entry: zipfile.ZipInfo, kind: _types.dtype, count: int) -> TypedStorage:
    import mmap

    memory = mmap.mmap(file.fileno(), 0)
    # A record's header has 30 bytes, and ends in the lengths of the two fields that follow it.
    start = entry.header_offset + 30 + sum(struct.unpack_from("<2H", memory, entry.header_offset + 26))
    return TypedStorage.of(frombuffer(memory, dtype=kind, count=count, offset=start))


@contextmanager
def skip_data(materialize_fake_tensors: bool = False) -> Iterator[None]:
    """Within it, `save` and `load` put zeros in the place of each storage's elements."""
    before, _settings["skips_data"] = _settings["skips_data"], True
    try:
        yield
    finally:
        _settings["skips_data"] = before


def _swapped(data: bytes, kind: _types.dtype) -> bytes:
    words = array({1: "B", 2: "H", 4: "I", 8: "Q"}[kind.itemsize // (2 if kind.is_complex else 1)], data)
    words.byteswap()
    return words.tobytes()


def _get_layout(name: str) -> _types.layout:
    for layout in vars(_types).values():
        if isinstance(layout, _types.layout) and repr(layout) == name:
            return layout
    raise RuntimeError(f"Brazier does not have the layout {name}")


def _path_of(module: str, name: str) -> str:
    """A layer is allowed under any module that has it."""
    return (
        f"{'torch.nn' if module.startswith('torch.nn.modules.') else module.replace('__builtin__', 'builtins')}.{name}"
    )


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Lets `load` make these classes, and call these functions, under `weights_only`."""
    _allowed.update({_path_of(each.__module__, each.__qualname__): each for each in safe_globals})


def get_safe_globals() -> list[Any]:
    return list(_allowed.values())


def clear_safe_globals() -> None:
    _allowed.clear()


def get_unsafe_globals_in_checkpoint(f: File) -> list[str]:
    """The classes and functions that a file names, and that `weights_only` does not allow. It runs none of them."""
    with zipfile.ZipFile(f) as archive:
        pickled = archive.read(f"{archive.namelist()[0].partition('/')[0]}/data.pkl")
    named = set()
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name in ("STACK_GLOBAL", "INST") or opcode.name.startswith("EXT"):
            raise pickle.UnpicklingError(f"the file uses {opcode.name}, whose names cannot be told without running it")
        if opcode.name == "GLOBAL":
            named.add(tuple(str(argument).split(" ", 1)))
    return sorted(".".join(each) for each in named if _path_of(*each) not in _SAFE.union(_allowed))


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    before = dict(_allowed)
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _allowed.clear()
        _allowed.update(before)


def save(obj: object, f: File, pickle_module: Any = pickle, pickle_protocol: int = 2, **options: Any) -> None:
    """Writes any object that can be pickled. Tensors that share a storage share one in the file."""
    storages: dict[Any, tuple[str, TypedStorage]] = {}

    class Pickler(pickle_module.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> Any:
            if isinstance(value, UntypedStorage):
                value = TypedStorage.of(value._elements())
            if not isinstance(value, TypedStorage):
                return None
            key, _ = storages.setdefault(
                (request("storageOf", value.row)[0], value.row.dtype), (str(len(storages)), value)
            )
            return "storage", type_of(value.row.dtype), key, _location_of(value), len(value.row)

    pickled = io.BytesIO()
    Pickler(pickled, protocol=pickle_protocol).dump(obj)
    if isinstance(f, (str, os.PathLike)) and not os.path.isdir(folder := os.path.dirname(f) or "."):
        raise RuntimeError(f"Parent directory {folder} does not exist.")
    with zipfile.ZipFile(f, "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), pickled.getvalue())
        archive.writestr(zipfile.ZipInfo("archive/byteorder"), "little")
        for key, storage in storages.values():
            data = bytes(storage.row.nbytes) if _settings["skips_data"] else storage.row._read("a tensor was saved")
            archive.writestr(zipfile.ZipInfo(f"archive/data/{key}"), data)
        archive.writestr(zipfile.ZipInfo("archive/version"), "3\n")
        for entry in () if _settings["crc32"] else archive.infolist():
            entry.CRC = 0
    storages.clear()


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], weights_only: bool, storage: Callable[..., Any], **options: Any) -> None:
        super().__init__(file, encoding=options.pop("encoding", "utf-8"), **options)
        self._weights_only, self._storage = weights_only, storage

    def persistent_load(self, pid: Any) -> Any:
        # An old file keeps the source of each module's class beside it.
        return pid[1] if pid[0] == "module" else self._storage(pid[1].dtype, *pid[2:5])

    def find_class(self, module: str, name: str) -> Any:
        path = _path_of(module, name)
        if path in _allowed:
            return _allowed[path]
        if path == "torch.storage.UntypedStorage":
            return STORAGE_TYPES["ByteStorage"]
        if path in ("torch.uint16", "torch.uint32", "torch.uint64"):
            return name
        if module == "torch" and name.startswith(("float8", "float4", "complex32")):
            raise RuntimeError(f"the file has a tensor of {name}, which Brazier does not have")
        if self._weights_only and module.startswith("numpy"):
            from ._numpy_pickles import STAND_INS

            if name in STAND_INS:
                return STAND_INS[name]
        if self._weights_only and path not in _SAFE:
            raise pickle.UnpicklingError(
                f"Weights only load failed: {path} is not allowed by default. If you trust the file, load it with "
                f"`weights_only=False`, or call `torch.serialization.add_safe_globals([{name}])` first."
            )
        return super().find_class("torch" if name in STORAGE_TYPES else module, name)


def _place(location: str, map_location: Any) -> str:
    if callable(map_location):
        # The storage that it is shown stands for the CPU.
        chosen = map_location(_Placed("cpu"), location)
        location = location if chosen is None else chosen.location
    elif map_location is not None:
        location = map_location.get(location, location) if isinstance(map_location, dict) else map_location
    if _types.device(location).type == "cpu":
        return "cpu"
    if not has_gpu():
        raise RuntimeError(
            f"Attempting to deserialize object on {location}, but torch.cuda.is_available() is False. "
            "Use torch.load with map_location=torch.device('cpu') to map your storages to the CPU."
        )
    return engine_device("cuda")


class _Placed:
    def __init__(self, location: str) -> None:
        self.location = location

    def cpu(self) -> _Placed:
        return _Placed("cpu")

    def cuda(self, device: Any = None) -> _Placed:
        return _Placed("cuda")


def _load_zip(
    file: IO[bytes], map_location: Any, weights_only: bool, options: dict[str, Any], shares: bool = False
) -> Any:
    storages: dict[str, TypedStorage] = {}
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            # PyTorch can be told to write no checksums.
            if entry.CRC == 0:
                del entry.CRC
        root = archive.namelist()[0].partition("/")[0]
        if f"{root}/constants.pkl" in archive.namelist():
            raise RuntimeError("this is a TorchScript archive, which Brazier cannot run: load the model's state_dict")
        if f"{root}/data.pkl" not in archive.namelist():
            raise RuntimeError("this zip is no file of torch.save: it has no data.pkl")
        is_big_endian = _settings["endianness"] is LoadEndianness.BIG
        if f"{root}/byteorder" in archive.namelist():
            is_big_endian = archive.read(f"{root}/byteorder") == b"big"

        def storage(kind: _types.dtype, key: str, location: str, count: int) -> TypedStorage:
            if key not in storages and shares and _place(location, map_location) == "cpu":
                entry = archive.getinfo(f"{root}/data/{key}")
                if entry.compress_type or is_big_endian or entry.file_size != count * kind.itemsize:
                    raise RuntimeError(f"storage {key} is compressed, swapped or damaged, so it cannot be mapped")
                storages[key] = _shared_with(file, entry, kind, count)
            if key not in storages:
                data = bytes(count * kind.itemsize) if _settings["skips_data"] else archive.read(f"{root}/data/{key}")
                if len(data) != count * kind.itemsize:
                    raise RuntimeError(
                        f"the file is damaged: storage {key} has {len(data)} bytes for {count} of {kind}"
                    )
                data = _swapped(data, kind) if is_big_endian else data
                storages[key] = _restored(data, kind, location, map_location)
            return storages[key]

        return _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")), weights_only, storage, **options).load()


def _load_old(file: IO[bytes], map_location: Any, weights_only: bool, options: dict[str, Any]) -> Any:
    """Five pickles, and then the storages, which are therefore filled last."""
    storages: dict[str, TypedStorage] = {}

    def storage(kind: _types.dtype, key: str, location: str, count: int) -> TypedStorage:
        if key not in storages:
            storages[key] = TypedStorage.of(
                upload(bytes(count * kind.itemsize), [count], kind, _place(location, map_location))
            )
        return storages[key]

    def next_value() -> Any:
        return _Unpickler(file, weights_only, storage, **options).load()

    if next_value() != _OLD_MAGIC:
        raise RuntimeError("Invalid magic number; corrupt file?")
    _, _, result, keys = (next_value() for _ in range(4))
    for key in keys:
        row = storages[key].row
        (count,), data = struct.unpack("<q", file.read(8)), file.read(row.nbytes)
        if count != len(row) or len(data) != row.nbytes:
            raise RuntimeError(f"the file is damaged or cut short: storage {key} is not whole")
        row.data.copy_(upload(data, [count], row.dtype, "cpu"))
    return result


def load(
    f: File,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Reads what `torch.save` wrote, here or in PyTorch. Unless `weights_only` is False, it runs no code of the file's."""
    is_restricted = pickle_module is None if weights_only is None else weights_only
    if isinstance(f, (str, os.PathLike)):
        if mmap and _settings["mmap"] == MAP_SHARED:
            with open(f, "r+b") as writable:
                return _load_zip(writable, map_location, is_restricted, pickle_load_args, shares=True)
        with open(f, "rb") as file:
            return load(file, map_location, pickle_module, weights_only=weights_only, **pickle_load_args)
    start = f.read(64)
    f.seek(-len(start), os.SEEK_CUR)
    if not start:
        raise EOFError("Ran out of input: the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise RuntimeError("this is a pointer of Git LFS, and not the file itself: run `git lfs pull`")
    if start[8:9] == b"{":
        # Safetensors, which is what `torch.save` writes in TypeScript.
        return request("loadFile", f.read(), _place("cpu", map_location))
    try:
        return (_load_zip if start.startswith(b"PK") else _load_old)(f, map_location, is_restricted, pickle_load_args)
    except zipfile.BadZipFile as error:
        raise RuntimeError(f"the file is damaged or cut short: {error}") from None
