"""Tiny models with random weights: real code paths in milliseconds, with no network."""

import string

import pytest

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def save_tiny_bert(folder, head="BertForSequenceClassification", labels=("negative", "positive"), **config):
    """A two-layer BERT whose tokenizer spells words letter by letter."""
    import torch
    import transformers

    letters = string.ascii_lowercase + string.digits + string.punctuation
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    settings = {
        "vocab_size": len(words),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "max_position_embeddings": 256,
        "initializer_range": 0.3,
        "id2label": dict(enumerate(labels)),
    }
    torch.manual_seed(0)
    getattr(transformers, head)(transformers.BertConfig(**settings | config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return save_tiny_bert(tmp_path_factory.mktemp("tiny-bert"))
