"""The engines and precisions that can be asked for. Reading this loads no torch."""

from typing import Literal, get_args

Engine = Literal["auto", "fused", "transformers"]
Dtype = Literal["float32", "bfloat16", "float16", "float64"]
ENGINES, DTYPES = get_args(Engine), get_args(Dtype)
