"""How `Module.to` and its kin treat a parameter. It keeps its identity, unless it is to be overwritten."""

_flags = {"overwrite": False, "swap": False}


def set_overwrite_module_params_on_conversion(value: bool) -> None:
    _flags["overwrite"] = value


def get_overwrite_module_params_on_conversion() -> bool:
    return _flags["overwrite"]


def set_swap_module_params_on_conversion(value: bool) -> None:
    _flags["swap"] = value


def get_swap_module_params_on_conversion() -> bool:
    return _flags["swap"]
