"""Turns texts into unit vectors with an ONNX model. A process has one encoder for each model."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime
from cachetools import LRUCache
from tokenizers import Tokenizer

from memobeam.errors import Refused, Stop
from memobeam.steps.model_files import LENGTH_CONFIG, POOLING_CONFIG, TOKENIZER, ModelFiles

DEFAULT_MAX_TOKENS = 256
REMEMBERED_TEXTS = 16_384

_encoders: dict[str, "Encoder"] = {}
_loading = threading.Lock()


def shared_encoder(files: ModelFiles) -> "Encoder":
    with _loading:
        if files.identity not in _encoders:
            folder = files.fetch()
            try:
                _encoders[files.identity] = Encoder(Model(folder, files.weights))
            except Exception as error:  # Neither onnxruntime nor tokenizers has a narrower base class.
                raise Stop(
                    f"Cannot run the model in {folder}: {error}. It must be a text encoder exported to "
                    "ONNX. If its files are damaged, delete them and fetch them again."
                ) from None
        return _encoders[files.identity]


def unit(vector: np.ndarray) -> np.ndarray:
    return (vector / (np.linalg.norm(vector) or 1)).astype("<f4")


class Model:
    """Runs one window at a time. Quantised layers scale by a whole tensor's range, so in a batch a text's
    vector would depend on its neighbours. Threads over windows keep the cores as busy as batches would."""

    def __init__(self, folder: Path, weights: str) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._session = _open_session(folder / weights)
        self._input_names = [node.name for node in self._session.get_inputs()]
        self._max_tokens = _config(folder / LENGTH_CONFIG).get("max_seq_length") or DEFAULT_MAX_TOKENS
        self._pools_first_token = _config(folder / POOLING_CONFIG).get("pooling_mode_cls_token", False)
        marks = self._tokenizer.encode("a").special_tokens_mask
        self._opening, self._closing = marks.index(0), marks[::-1].index(0)
        self.vector("A model that cannot read this would fail on every record.")

    def vector(self, text: str) -> np.ndarray:
        windows = self._windows(self._tokenizer.encode_batch_fast([text])[0].ids)
        return unit(np.sum([self._pooled(window) for window in windows], axis=0))

    def _windows(self, ids: list[int]) -> list[list[int]]:
        if len(ids) <= self._max_tokens:
            return [ids]
        first, last = self._opening, len(ids) - self._closing
        # Half-length windows, because attention's cost grows with the square of the length.
        count = -(-(last - first) // (self._max_tokens // 2))
        edges = [first + (last - first) * index // count for index in range(count + 1)]
        return [ids[:first] + ids[start:end] + ids[last:] for start, end in pairwise(edges)]

    def _pooled(self, window: list[int]) -> np.ndarray:
        ids = np.array([window], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {name: known[name] for name in self._input_names})[0][0]
        if states.ndim == 1:
            return states
        return states[0] if self._pools_first_token else states.mean(axis=0)


class Encoder:
    """Spreads texts over the cores. Steps that ask for one text at about the same time share the work."""

    def __init__(self, model: Model) -> None:
        self._model = model
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._threads = ThreadPoolExecutor(cores, thread_name_prefix="memobeam-encoder")
        self._recent: LRUCache[bytes, Future[np.ndarray]] = LRUCache(REMEMBERED_TEXTS)
        self._lock = threading.Lock()

    def encode(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Blocks until each text has its vector."""
        try:
            return [future.result() for future in [self._start(text) for text in texts]]
        except Exception as error:
            raise Refused(f"The local model cannot read this text: {error}") from None

    def _start(self, text: str) -> Future[np.ndarray]:
        key = sha256(text.encode()).digest()
        with self._lock:
            future = self._recent.get(key)
            if future is None or (future.done() and future.exception()):
                future = self._recent[key] = self._threads.submit(self._model.vector, text)
            return future


def _open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    options.add_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
    return onnxruntime.InferenceSession(
        path,
        options,
        providers=["CPUExecutionProvider"],
        # The fused kernel is slower than the vectorised operators that it replaces.
        disabled_optimizers=["LayerNormFusion", "LayerNormFusionL1", "LayerNormFusionL2"],
    )


def _config(path: Path) -> dict[str, Any]:
    return msgspec.json.decode(path.read_bytes()) if path.is_file() else {}
