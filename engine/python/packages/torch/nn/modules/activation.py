"""The activations that are more than one call with fixed settings."""

from __future__ import annotations

from typing import Any

from ..._calls import operator
from ..._tensor import Tensor
from ...generated import layers
from .. import functional as F
from .. import init
from .layer import check_rank
from .linear import NonDynamicallyQuantizableLinear

_attend = operator("multi_head_attention")


class PReLU(layers.PReLU):
    def _build(self, given: dict[str, Any]) -> None:
        self._add_parameter("weight", given, self.num_parameters)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class RReLU(layers.RReLU):
    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Softmax2d(layers.Softmax2d):
    def forward(self, input: Tensor) -> Tensor:
        check_rank(self, input, (3, 4))
        return F.softmax(input, -3)


class MultiheadAttention(layers.MultiheadAttention):
    """Attention with several heads, between projections. In its masks, True hides a key."""

    def _build(self, given: dict[str, Any]) -> None:
        width = self.embed_dim
        if self.num_heads <= 0 or width % self.num_heads:
            raise AssertionError("embed_dim must be divisible by num_heads")
        self.kdim, self.vdim = given["kdim"] or width, given["vdim"] or width
        self.head_dim = width // self.num_heads
        same = self._qkv_same_embed_dim = self.kdim == self.vdim == width
        self._add_parameter("in_proj_weight", given, 3 * width, width, wanted=same)
        for name, columns in zip("qkv", (width, self.kdim, self.vdim), strict=True):
            self._add_parameter(f"{name}_proj_weight", given, width, columns, wanted=not same)
        self._add_parameter("in_proj_bias", given, 3 * width, wanted=given["bias"])
        self.out_proj = NonDynamicallyQuantizableLinear(width, width, given["bias"], given["device"], given["dtype"])
        for name in ("bias_k", "bias_v"):
            self._add_parameter(name, given, 1, 1, width, wanted=self.add_bias_kv)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, params in (
            (init.xavier_uniform_, (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for param in params:
                if param is not None:
                    fill(param)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> Any:
        """Gives the output and the weights. With `need_weights=False` those are None, and a fused kernel runs."""
        return _attend(
            query,
            None if key is query else key,
            None if value is key else value,
            **{name: getattr(self, name) for name in self._parameters},
            embed_dim_to_check=self.embed_dim,
            num_heads=self.num_heads,
            add_zero_attn=self.add_zero_attn,
            dropout_p=self.dropout,
            out_proj_weight=self.out_proj.weight,
            out_proj_bias=self.out_proj.bias,
            use_separate_proj_weight=not self._qkv_same_embed_dim,
            training=self.training,
            batch_first=self.batch_first,
            key_padding_mask=key_padding_mask,
            need_weights=need_weights,
            attn_mask=attn_mask,
            average_attn_weights=average_attn_weights,
            is_causal=bool(is_causal),
        )
