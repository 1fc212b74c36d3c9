"""Batches. Workers take turns in this process, each with the random numbers that its own process would have."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from itertools import chain, cycle, islice
from typing import Any, Generic, NamedTuple, TypeVar

from ..._from_data import tensor
from ..._tensor import Tensor
from ..._types import float64
from ...generated.functions import stack
from ...random import Generator, the_generator
from .dataset import IterableDataset, Subset, TensorDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler, draw_seed

T_co = TypeVar("T_co", covariant=True)


def _is_numeric_array(value: Any) -> bool:
    return hasattr(value, "__array_interface__") and getattr(getattr(value, "dtype", None), "kind", "O") in "biufc"


def _like(model: Any, entries: Any) -> Any:
    if isinstance(model, MutableMapping):
        filled = copy.copy(model)
        filled.update(entries)
        return filled
    return type(model)(*entries) if hasattr(model, "_fields") else entries


def default_convert(data: Any) -> Any:
    """Turns the arrays in an item into tensors."""
    if _is_numeric_array(data):
        return tensor(data, device="cpu")
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(each) for key, each in data.items()})
    return _like(data, [default_convert(each) for each in data]) if isinstance(data, (list, tuple)) else data


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks the items' tensors, arrays and numbers, and keeps the structure around them."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if _is_numeric_array(first):
        import numpy

        if any(numpy.shape(each) != first.shape for each in batch):
            raise RuntimeError("stack expects each tensor to be equal size")
        return tensor(numpy.stack(batch), device="cpu")
    if isinstance(first, (int, float)):
        return tensor(batch, float64 if isinstance(first, float) else None, "cpu")
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([each[key] for each in batch]) for key in first})
    if not isinstance(first, Sequence):
        raise TypeError(
            f"default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; found {type(first)}"
        )
    if any(len(each) != len(first) for each in batch):
        raise RuntimeError("each element in list of batch should be of equal size")
    return _like(first, [default_collate(column) for column in zip(*batch, strict=True)])


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_running: list[WorkerInfo] = []


def get_worker_info() -> WorkerInfo | None:
    return _running[-1] if _running else None


class _Worker:
    def __init__(self, loader: DataLoader[Any], number: int, base_seed: int) -> None:
        dataset = copy.copy(loader.dataset) if isinstance(loader.dataset, IterableDataset) else loader.dataset
        self.info = WorkerInfo(number, loader.num_workers, base_seed + number, dataset)
        self._states = Generator().manual_seed(self.info.seed)._saved(), random.Random(self.info.seed).getstate()
        if loader.worker_init_fn:
            with self.turn():
                loader.worker_init_fn(number)

    def _swap(self) -> None:
        saved, python = self._states
        self._states = the_generator()._saved(), random.getstate()
        the_generator()._restore(saved)
        random.setstate(python)

    @contextmanager
    def turn(self) -> Iterator[Any]:
        self._swap()
        _running.append(self.info)
        try:
            yield self.info.dataset
        finally:
            _running.pop()
            self._swap()


class _Batches:
    def __init__(self, batches: Iterator[Any], loader: DataLoader[Any]) -> None:
        self._batches, self._loader = batches, loader

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class DataLoader(Generic[T_co]):
    """Goes through a data set in batches, in the order that PyTorch has for the same seed."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        has_order = shuffle or sampler is not None
        if isinstance(dataset, IterableDataset) and (has_order or batch_sampler is not None):
            raise ValueError("DataLoader with IterableDataset: expected unspecified shuffle, sampler and batch_sampler")
        if shuffle and sampler is not None:
            raise ValueError("sampler option is mutually exclusive with shuffle")
        if batch_sampler is not None and (batch_size != 1 or has_order or drop_last):
            raise ValueError(
                "batch_sampler option is mutually exclusive with batch_size, shuffle, sampler, and drop_last"
            )
        if num_workers < 0:
            raise ValueError("num_workers option should be non-negative; use num_workers=0 to disable multiprocessing.")
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.num_workers, self.worker_init_fn, self.persistent_workers = num_workers, worker_init_fn, persistent_workers
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.pin_memory, self.prefetch_factor, self.timeout = pin_memory, prefetch_factor, timeout
        self._workers: list[_Worker] = []

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        return len(self._index_sampler)

    def _fetch(self, dataset: Any, keys: Any) -> Any:
        if self.batch_sampler is None:
            return self.collate_fn(dataset[keys])
        while type(dataset) is Subset:
            dataset, keys = dataset.dataset, [dataset.indices[key] for key in keys]
        # One gather for each tensor, in place of a view for each row.
        if type(dataset) is TensorDataset and self.collate_fn is default_collate and all(type(k) is int for k in keys):
            return list(dataset[tensor(keys, device="cpu")])
        together = getattr(dataset, "__getitems__", None)
        return self.collate_fn(together(keys) if together else [dataset[key] for key in keys])

    def _stream(self, dataset: Iterable[Any]) -> Iterator[Any]:
        items = dataset if self.batch_size is None else BatchSampler(dataset, self.batch_size, self.drop_last)
        return map(self.collate_fn, items)

    def _fetch_in_turns(self, workers: list[_Worker], keys: Iterator[Any]) -> Iterator[Any]:
        for worker, key in zip(cycle(workers), keys):
            with worker.turn() as dataset:
                batch = self._fetch(dataset, key)
            yield batch

    def _stream_in_turns(self, workers: list[_Worker]) -> Iterator[Any]:
        streams: dict[_Worker, Iterator[Any]] = {}
        while workers:
            worker, *workers = workers
            with worker.turn() as dataset:
                if worker not in streams:
                    streams[worker] = self._stream(dataset)
                found = list(islice(streams[worker], 1))
            workers += [worker] * len(found)
            yield from found

    def __iter__(self) -> _Batches:
        is_stream = isinstance(self.dataset, IterableDataset)
        keys = iter(() if is_stream else self._index_sampler)
        if not (self.persistent_workers and self._workers):
            base_seed = draw_seed(self.generator)
            self._workers = [_Worker(self, number, base_seed) for number in range(self.num_workers)]
        if is_stream:
            return _Batches(self._stream_in_turns(self._workers) if self._workers else self._stream(self.dataset), self)
        if not self._workers:
            return _Batches((self._fetch(self.dataset, key) for key in keys), self)
        # PyTorch's workers are given their first keys at once, which is when the sampler draws.
        return _Batches(self._fetch_in_turns(self._workers, chain(list(islice(keys, 1)), keys)), self)
