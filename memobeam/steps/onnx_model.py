"""Turns one text into a unit vector, with any text encoder that was exported to ONNX."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from memobeam.steps.model_files import LENGTH_CONFIG, POOLING_CONFIG, TOKENIZER

DEFAULT_MAX_TOKENS = 256


def unit(vector: np.ndarray) -> np.ndarray:
    return (vector / (np.linalg.norm(vector) or 1)).astype("<f4")


def open_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    options.add_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
    return onnxruntime.InferenceSession(
        model,
        options,
        providers=["CPUExecutionProvider"],
        # The fused kernel is slower than the vectorised operators that it replaces.
        disabled_optimizers=["LayerNormFusion", "LayerNormFusionL1", "LayerNormFusionL2"],
    )


class Model:
    """Runs one window at a time.

    Quantised layers scale by a whole tensor's range, so in a batch a vector would depend on its neighbours.
    """

    def __init__(self, folder: Path, session: onnxruntime.InferenceSession) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._session = session
        self._input_names = [node.name for node in session.get_inputs()]
        self._max_tokens = _config(folder / LENGTH_CONFIG).get("max_seq_length") or DEFAULT_MAX_TOKENS
        self._pools_first_token = _config(folder / POOLING_CONFIG).get("pooling_mode_cls_token", False)
        marks = self._tokenizer.encode("a").special_tokens_mask
        self._opening, self._closing = marks.index(0), marks[::-1].index(0)

    def vector(self, text: str) -> np.ndarray:
        ids = self._tokenizer.encode_batch_fast([text])[0].ids
        if len(ids) <= self._max_tokens:
            return unit(self._pooled(self._inputs(ids)))
        return unit(np.sum([self._pooled(self._window_inputs(each)) for each in self._windows(ids)], axis=0))

    def _windows(self, ids: list[int]) -> list[list[int]]:
        first, last = self._opening, len(ids) - self._closing
        count = self._window_count(ids[first:last])
        edges = [first + (last - first) * index // count for index in range(count + 1)]
        return [ids[:first] + ids[start:end] + ids[last:] for start, end in pairwise(edges)]

    def _window_count(self, ids: list[int]) -> int:
        # Half-length windows, because attention's cost grows with the square of the length.
        return -(-len(ids) // (self._max_tokens // 2))

    def _inputs(self, ids: list[int]) -> dict[str, np.ndarray]:
        row = np.array([ids], dtype=np.int64)
        return {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}

    def _window_inputs(self, ids: list[int]) -> dict[str, np.ndarray]:
        return self._inputs(ids)

    def _pooled(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        states = self._session.run(None, {name: inputs[name] for name in self._input_names})[0][0]
        if states.ndim == 1:
            return states
        return states[0] if self._pools_first_token else states.mean(axis=0)


def _config(path: Path) -> dict[str, Any]:
    return msgspec.json.decode(path.read_bytes()) if path.is_file() else {}
