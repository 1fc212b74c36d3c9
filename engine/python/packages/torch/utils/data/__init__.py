"""Data sets, samplers and the loader."""

# ruff: noqa: F401
from ..._absent import absent as _absent
from ..._absent import also_at as _also_at
from .dataloader import DataLoader, default_collate, default_convert, get_worker_info
from .dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from .distributed import DistributedSampler
from .sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler, SubsetRandomSampler, WeightedRandomSampler

__getattr__ = _absent(__name__)

_also_at(__name__, "_utils", "_utils.collate")
