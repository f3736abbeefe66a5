"""The default model, made quicker on long texts.

A third of the tokens in Markdown or code are punctuation. The first layer's attention reads them into
the words around them, and only the words go through the rest of the model.
"""

import string
from pathlib import Path

import numpy as np

from memobeam.steps.cache import cached
from memobeam.steps.model_files import HUB_WEIGHTS, REVISION
from memobeam.steps.onnx_model import Model, open_session

# Raise the number with any change to `_rewritten`.
CACHED_GRAPH = f"models/{REVISION}-1.onnx"
AFTER_FIRST_ATTENTION = "/encoder/layer.0/attention/output/LayerNorm/Add_1"
ADDS_MASK = "/attention/self/Add"


class DefaultModel(Model):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, cached(CACHED_GRAPH, lambda: _rewritten(folder / HUB_WEIGHTS), open_session))
        self._punctuation = set(map(self._tokenizer.token_to_id, string.punctuation))

    def _window_count(self, ids: list[int]) -> int:
        words = [id for id in ids if id not in self._punctuation]
        room = self._max_tokens - self._opening - self._closing
        return max(super()._window_count(words), -(-len(ids) // room))

    def _inputs(self, ids: list[int]) -> dict[str, np.ndarray]:
        return {**super()._inputs(ids), "kept": np.arange(len(ids), dtype=np.int64)}

    def _window_inputs(self, ids: list[int]) -> dict[str, np.ndarray]:
        words = [place for place, id in enumerate(ids) if id not in self._punctuation]
        return {**super()._inputs(ids), "kept": np.array(words, dtype=np.int64)}


def _rewritten(weights: Path) -> bytes:
    """The model with one more input, `kept`: the places of the tokens that go past the first attention."""
    import onnx
    from onnx.helper import make_node, make_tensor_value_info

    model = onnx.load(weights)
    graph = model.graph
    place = [node.name for node in graph.node].index(AFTER_FIRST_ATTENTION)
    outputs = graph.node[place].output
    graph.node.insert(place + 1, make_node("Gather", ["every_token", "kept"], [outputs[0]], axis=1))
    outputs[0] = "every_token"
    graph.input.append(make_tensor_value_info("kept", onnx.TensorProto.INT64, ["kept_length"]))
    # Nothing is padded, and the mask would have the old length, as would the recorded shapes.
    for node in graph.node:
        if node.name.endswith(ADDS_MASK):
            node.op_type = "Identity"
            del node.input[1]
    del graph.value_info[:]
    graph.output[0].type.tensor_type.shape.dim[1].dim_param = "kept_length"
    return model.SerializeToString()
