"""Writes a Llama model of transformers as a GGUF file. llama.cpp's own converter is in no package.

python -m tests.support.gguf_files HuggingFaceTB/SmolLM2-135M-Instruct smollm2-F16.gguf
"""

import json
import sys
from pathlib import Path

import numpy as np


def write_gguf(folder, path, dtype="f16", splitting="gpt-2"):
    """`splitting` is llama.cpp's name for the tokenizer's first step."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((folder / "config.json").read_text())
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type({"f16": gguf.LlamaFileType.MOSTLY_F16, "f32": gguf.LlamaFileType.ALL_F32}[dtype])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    _add_tokenizer(writer, folder, config, splitting)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        weights = tensor.float().numpy()
        if count := {"q_proj": heads, "k_proj": shared_heads}.get(name.split(".")[-2]):
            # transformers rotates the two halves of a head against each other, and llama.cpp its neighbouring pairs.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = np.float16 if weights.ndim > 1 and dtype == "f16" else np.float32
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.astype(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer, folder, config, splitting):
    from gguf import TokenType

    saved = json.loads((folder / "tokenizer.json").read_text())
    special = {token["content"]: token["id"] for token in saved["added_tokens"]}
    ids = saved["model"]["vocab"] | special
    words = sorted(ids, key=ids.get)
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in saved["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list(words)
    writer.add_token_types([TokenType.CONTROL if word in special else TokenType.NORMAL for word in words])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := json.loads((folder / "tokenizer_config.json").read_text()).get("chat_template"):
        writer.add_chat_template(template)


def write_smollm2(path, name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    from huggingface_hub import hf_hub_download

    files = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    [folder] = {Path(hf_hub_download(name, file)).parent for file in files}
    return write_gguf(folder, Path(path), splitting="smollm")


if __name__ == "__main__":
    write_smollm2(sys.argv[2], sys.argv[1])
