"""The older place of `torch.func.functional_call`."""

from ...func import functional_call as functional_call
