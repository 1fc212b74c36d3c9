"""Names for annotations."""

_size_any_t = _size_1_t = _size_2_t = _size_3_t = _size_4_t = _size_6_t = int | tuple[int, ...]
