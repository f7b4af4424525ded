"""Converts the safetensors of SmolLM2 or SmolLM3 to a quantised GGUF file."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from fleetable.core.errors import InputError

_TYPES = gguf.GGMLQuantizationType


class _Family(NamedTuple):
    """How the models of one family are written as GGUF."""

    architecture: gguf.MODEL_ARCH
    splitters: tuple[str, ...]
    """The steps of its published pre-tokenizer, by which the family is recognised."""
    pre_tokenizer: str
    """llama.cpp's name for those steps. A wrong name would load, and then quietly spoil every answer."""
    weights: gguf.GGMLQuantizationType
    template: str
    """Our own chat template, since neither published one shows the model its earlier tool calls."""


_FAMILIES = {
    "llama": _Family(gguf.MODEL_ARCH.LLAMA, ("Digits", "ByteLevel"), "smollm", _TYPES.Q8_0, "chatml_tools.jinja"),
    "smollm3": _Family(gguf.MODEL_ARCH.SMOLLM3, ("Split", "ByteLevel"), "smaug-bpe", _TYPES.Q4_0, "smollm3.jinja"),
}


def convert(source: Path, target: Path) -> None:
    """Write the model in the folder `source` to the file `target`."""
    config = _read(source / "config.json")
    tokenizer = _read(source / "tokenizer.json")
    family = _family_of(config, tokenizer)
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[family.architecture], use_temp_file=True)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{family.weights.name}"])
    writer.add_chat_template(files("fleetable.models.local").joinpath(family.template).read_text())
    writer.add_tokenizer_pre(family.pre_tokenizer)
    _describe_model(writer, config)
    _describe_tokenizer(writer, tokenizer, config)
    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in _tensors(source):
        if count := heads.get(name.split(".")[-2]):
            # Transformers rotates the two halves of a head; llama.cpp rotates neighbouring pairs.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        kind = _type_of(name, tensor, family)
        gguf_name = str(names.get_name(name, try_suffixes=(".weight",)))
        writer.add_tensor(gguf_name, gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _family_of(config: dict[str, Any], tokenizer: dict[str, Any]) -> _Family:
    family = _FAMILIES.get(config.get("model_type", ""))
    splitters = tuple(step["type"] for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", []))
    if family is None or config.get("rope_scaling") or splitters != family.splitters:
        raise InputError(
            "Only SmolLM2 and SmolLM3 are converted from safetensors. Name a GGUF repository or file instead."
        )
    return family


def _type_of(name: str, tensor: NDArray[np.float32], family: _Family) -> gguf.GGMLQuantizationType:
    if tensor.ndim == 1:
        return _TYPES.F32
    if "embed_tokens" in name:  # It is also the output layer, where rounding costs the most accuracy.
        return _TYPES.Q8_0
    return family.weights


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    # The server hides a control token from the reply, but must show one such as <think> or <tool_call>.
    added = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([added.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(source: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Read by hand, since numpy has no bfloat16: it is the upper half of a float32."""
    for path in sorted(source.glob("model*.safetensors")):
        data = np.memmap(path, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            raw = data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
            if entry["dtype"] == "BF16":
                values = (raw.view("<u2").astype(np.uint32) << 16).view(np.float32)
            else:
                values = raw.view({"F16": "<f2", "F32": "<f4"}[entry["dtype"]]).astype(np.float32)
            yield name, np.asarray(values).reshape(entry["shape"])
