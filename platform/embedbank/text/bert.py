"""A BERT encoder as an ONNX graph with 8-bit matrix products, built from its weights without loading PyTorch."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from embedbank.aliases import Array, Float32s, Int64s, Json

BLOCK = 32
"""This many numbers share a scale. BERT has a few very large ones: with one scale for each token, short texts fell to a
cosine of 0.98 with the model's own vectors."""
_INTEGER_PRODUCTS = 4
"""The `accuracy_level` at which MatMulNBits rounds its input to 8 bits too."""
_CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's fused operators."""


class Bert:
    """Runs a checkpoint that has Hugging Face's `BertModel` configuration and weight names.

    Each token is rounded with scales of its own, and a batch has no padding, so a text's vector does not depend on
    the texts beside it. Each call uses one core, and calls may overlap.
    """

    def __init__(self, config: Json, weights: Mapping[str, Array]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Higher levels fuse each sum with its normalisation, and the fused operator takes five times as long.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        model = _Graph(config, weights).build().SerializeToString()
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._words = weights["embeddings.word_embeddings.weight"]
        self._positions = weights["embeddings.position_embeddings.weight"].astype(np.float32)
        self._positions += weights["embeddings.token_type_embeddings.weight"][0]

    def run(self, tokens: Int64s) -> Float32s:
        """Turn token numbers (texts, length) into the last layer's states (texts, length, width)."""
        embedded = self._words[tokens] + self._positions[: tokens.shape[1]]
        return cast(Float32s, self._session.run(None, {"embedded": embedded})[0])


class _Graph:
    """Collects nodes and constants. Each method returns the name of the value that it computes."""

    def __init__(self, config: Json, weights: Mapping[str, Array]) -> None:
        self._config = config
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def build(self) -> onnx.ModelProto:
        states = self._normalise("embeddings", "embedded")
        for number in range(self._config["num_hidden_layers"]):
            states = self._layer(f"encoder.layer.{number}", states)
        shape = ["texts", "length", self._config["hidden_size"]]
        inputs = [helper.make_tensor_value_info("embedded", TensorProto.FLOAT, shape)]
        outputs = [helper.make_tensor_value_info(states, TensorProto.FLOAT, shape)]
        graph = helper.make_graph(self._nodes, "bert", inputs, outputs, self._constants)
        operators = [helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB, 1)]
        return helper.make_model(graph, opset_imports=operators, ir_version=10)

    def _layer(self, name: str, states: str) -> str:
        heads = self._config["num_attention_heads"]
        parts = [self._linear(f"{name}.attention.self.{part}", states) for part in ("query", "key", "value")]
        attended = self._node("MultiHeadAttention", *parts, domain=_CONTRIB, num_heads=heads)
        attended = self._linear(f"{name}.attention.output.dense", attended)
        states = self._normalise(f"{name}.attention.output", self._node("Add", attended, states))
        hidden = self._node("Gelu", self._linear(f"{name}.intermediate.dense", states), domain=_CONTRIB)
        output = self._linear(f"{name}.output.dense", hidden)
        return self._normalise(f"{name}.output", self._node("Add", output, states))

    def _linear(self, name: str, values: str) -> str:
        weight = self._weights[f"{name}.weight"].astype(np.float32)
        outputs, inputs = weight.shape
        blocks = weight.reshape(outputs, -1, BLOCK)
        steps = np.maximum(np.abs(blocks).max(axis=2), np.finfo(np.float32).tiny) / 127
        rounded = (np.rint(blocks / steps[:, :, None]) + 128).astype(np.uint8)
        unused = ("", "")  # Zero points, which are 128 by default, and an order of the blocks.
        operands = (values, self._constant(rounded), self._constant(steps), *unused, self._weight(f"{name}.bias"))
        sizes = {"K": inputs, "N": outputs, "bits": 8, "block_size": BLOCK}
        return self._node("MatMulNBits", *operands, domain=_CONTRIB, accuracy_level=_INTEGER_PRODUCTS, **sizes)

    def _normalise(self, name: str, values: str) -> str:
        scale = self._weight(f"{name}.LayerNorm.weight")
        shift = self._weight(f"{name}.LayerNorm.bias")
        return self._node("LayerNormalization", values, scale, shift, epsilon=self._config["layer_norm_eps"])

    def _weight(self, name: str) -> str:
        return self._constant(self._weights[name].astype(np.float32))

    def _constant(self, value: Array) -> str:
        name = f"constant {len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value, name))
        return name

    def _node(self, operator: str, *inputs: str, domain: str = "", **attributes: float) -> str:
        name = f"value {len(self._nodes)}"
        node = helper.make_node(operator, inputs, [name], domain=domain)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self._nodes.append(node)
        return name
