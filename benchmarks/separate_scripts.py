"""Scores from transformers and the metrics' libraries alone, one row at a time."""

import math
from pathlib import Path
from statistics import fmean

import pandas as pd


def ranking(name: str, dataset: dict) -> float:
    """Each query has one relevant document, so nDCG follows from its place."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    rows = pd.read_json(dataset["path"], lines=True).drop_duplicates()
    pairs = (tokenizer(*pair, return_tensors="pt") for pair in zip(rows["query"], rows["document"], strict=True))
    rows["score"] = [model(**inputs).logits.item() for inputs in pairs]
    places = rows.groupby("query")["score"].rank(ascending=False)[rows["label"] == 1]
    return fmean((place <= 10) / math.log2(1 + place) for place in places)


def summarization(name: str, dataset: dict) -> float:
    from rouge_score.rouge_scorer import RougeScorer
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model, tokenizer, scores = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name), []
    for row in pd.read_json(dataset["path"], lines=True).itertuples():
        [tokens] = model.generate(**tokenizer(f"summarize: {row.article}", return_tensors="pt"), max_new_tokens=40)
        scores.append(RougeScorer(["rougeL"]).score(row.summary, tokenizer.decode(tokens, skip_special_tokens=True)))
    return fmean(score["rougeL"].fmeasure for score in scores)


def ctc(name: str, dataset: dict) -> float:
    import jiwer
    import soundfile
    from transformers import AutoModelForCTC, AutoProcessor
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    model, processor, normalise = (
        AutoModelForCTC.from_pretrained(name),
        AutoProcessor.from_pretrained(name),
        EnglishTextNormalizer({}),
    )
    rows, heard = pd.read_json(dataset["path"], lines=True).head(dataset["limit"]), []
    for file in rows["audio"]:
        sound, rate = soundfile.read(Path(dataset["path"]).parent / file)
        logits = model(**processor(sound, sampling_rate=rate, return_tensors="pt")).logits
        heard += processor.batch_decode(logits.argmax(-1))
    return jiwer.wer(list(map(normalise, rows["text"])), list(map(normalise, heard)))


def masks(name: str, dataset: dict) -> float:
    """Only the choice of words is ours."""
    import torch
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    from runner.tasks.fill_mask.task import hidden_words

    model, tokenizer, right = AutoModelForMaskedLM.from_pretrained(name), AutoTokenizer.from_pretrained(name), []
    for text in pd.read_parquet(Path(dataset["path"], "validation.parquet"))["sentence"].head(dataset["limit"]):
        encoded = tokenizer(text)
        words = [sorted({encoded.char_to_token(at) for at in range(*span)}) for span in hidden_words(text, 0)]
        ids = torch.tensor(encoded["input_ids"])
        hidden = torch.tensor([place for places in words for place in places])
        best = model(ids.index_fill(0, hidden, tokenizer.mask_token_id)[None]).logits[0].argmax(-1)
        right += [best[places].equal(ids[places]) for places in words]
    return fmean(right)
