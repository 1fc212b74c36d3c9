"""Whether `empty` and its kin are filled, with NaN or the largest integer, under `use_deterministic_algorithms`."""

fill_uninitialized_memory = True
