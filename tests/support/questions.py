"""A tiny chat model, and files of questions for it."""

import json

import pytest

from tests.support.decoders import save_tiny_decoder

TEMPLATE = (
    "{% for message in messages %}<{{ message.role }}>{{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


@pytest.fixture(scope="session")
def tiny_chat(tmp_path_factory):
    folder = save_tiny_decoder(tmp_path_factory.mktemp("tiny-chat"), "llama", max_position_embeddings=256)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def save_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def prompts_of(scoring):
    """The text of each row of model input."""
    from tokenizers import Tokenizer

    from runner.worker.implementations import task_for

    encoded = scoring.context.encoded
    tokenizer, features = (
        Tokenizer.from_file(str(encoded / "tokenizer.json")),
        task_for(scoring.context).features(encoded),
    )
    return [tokenizer.decode(features[index]["input_ids"].tolist(), False) for index in range(len(features))]
