"""Tiny models with random weights that write, listen and look, and files for them."""

import json

import numpy as np

from tests.support.models import save_tiny_bert


def save_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def save_tiny_t5(folder):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(save_tiny_bert(folder))
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2, "vocab_size": len(tokenizer)}
    tokens = {"decoder_start_token_id": 0, "pad_token_id": 0, "eos_token_id": 3}
    torch.manual_seed(0)
    config = transformers.T5Config(**sizes, **tokens, initializer_factor=3.0)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.save_pretrained(folder)
    return folder


def save_tiny_ctc(folder):
    import torch
    import transformers

    folder.mkdir()
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDE"]
    (folder / "vocab.json").write_text(json.dumps({letter: place for place, letter in enumerate(letters)}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    front = {"conv_dim": (8, 8), "conv_stride": (40, 8), "conv_kernel": (40, 8), "num_conv_pos_embedding_groups": 2}
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(**front, **sizes, vocab_size=len(letters), initializer_range=0.5)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    return folder


def save_tone(path, rate=16_000, channels=1, pitch=220):
    import soundfile

    moments = np.arange(rate // 2) / rate
    sound = np.sin(2 * np.pi * pitch * moments * (1 + moments)) / 2
    soundfile.write(path, np.tile(sound[:, None], channels), rate)
    return path


def save_tiny_detr(folder):
    import torch
    import transformers

    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    layers = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in _DETR_LAYERS.items()}
    torch.manual_seed(0)
    labels = {0: "cat", 1: "dog"}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, num_queries=5, id2label=labels, **layers)
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    settings = {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 64, "longest_edge": 96}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


_DETR_LAYERS = {"layers": 1, "ffn_dim": 32, "attention_heads": 2}


def save_coco(folder, box=(10, 10, 40, 30), **changes):
    from PIL import Image

    folder.mkdir(exist_ok=True)
    sizes, random = [(90, 60), (60, 80)], np.random.default_rng(0)
    for number, size in enumerate(sizes):
        Image.fromarray(random.integers(0, 255, (*size[::-1], 3), np.uint8)).save(folder / f"{number}.png")
    content = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": w, "height": h} for n, (w, h) in enumerate(sizes)],
        "categories": [{"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}],
        "annotations": [{"image_id": n, "category_id": kind, "bbox": box} for n, kind in enumerate((7, 3))],
    }
    (folder / "instances.json").write_text(json.dumps(content | changes))
    return folder / "instances.json"
