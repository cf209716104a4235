"""Retrieval and ranking, against transformers and plain arithmetic."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.core.errors import UserError
from runner.tasks.search import nearest as search
from tests.support.models import save_tiny_bert
from tests.support.modules import run_own
from tests.support.more_models import save_lines

DOCUMENTS = {"a": "red apples", "b": "a blue sea", "c": "old trains run late", "d": "zebra", "7": "quiet night"}
QUERIES = {"q1": "fruit", "q2": "late train", "q3": "night"}
RELEVANT = {"q1": "a", "q2": "c", "q3": "7"}


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return save_tiny_bert(tmp_path_factory.mktemp("embedder"), "BertModel")


def save_beir(folder, more=""):
    (folder / "qrels").mkdir(parents=True)
    save_lines(folder / "corpus.jsonl", ({"_id": key, "title": "", "text": text} for key, text in DOCUMENTS.items()))
    save_lines(folder / "queries.jsonl", ({"_id": key, "text": text} for key, text in QUERIES.items()))
    judged = "".join(f"{query}\t{document}\t1\n" for query, document in RELEVANT.items())
    (folder / "qrels" / "test.tsv").write_text(f"query-id\tcorpus-id\tscore\n{judged}{more}")
    return folder


def retrieve(scratch, model, path, experiment=None, baseline=None, **dataset):
    dataset = {"path": str(path), **dataset}
    return run_own(scratch, str(model), experiment, baseline=baseline, task="text-retrieval", dataset=dataset)


def ndcg(ranks):
    return np.mean([1 / math.log2(rank + 2) for rank in ranks])


def test_retrieval_ranks_by_the_cosine_of_prefixed_texts(tmp_path, embedder):
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(embedder), AutoTokenizer.from_pretrained(embedder)

    def embed(text):
        vector = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach().numpy()
        return vector / np.linalg.norm(vector)

    orders = [
        sorted(DOCUMENTS, key=lambda key: -embed(f"q: {text}") @ embed(f"d: {DOCUMENTS[key]}"))
        for text in QUERIES.values()
    ]
    data, prefixes = save_beir(tmp_path / "data"), {"query": "q: ", "document": "d: "}
    plain = retrieve(tmp_path / "plain", embedder, data, prefixes=prefixes)
    assert [list(answer) for answer in plain.answers] == orders
    assert plain.quality.score == pytest.approx(ndcg(map(list.index, orders, RELEVANT.values())))
    graph = retrieve(tmp_path / "graph", embedder, data, {"backend": "onnxruntime"}, plain, prefixes=prefixes).quality
    assert (graph.score_delta, graph.against_baseline["score_on_baseline_index"]) == (0, plain.quality.score)


def test_a_judgement_for_an_unknown_document_is_counted_in_the_open(tmp_path, embedder):
    found = retrieve(tmp_path / "run", embedder, save_beir(tmp_path / "data", "q1\tlost\t1\n"))
    assert found.quality.method["unknown_documents"] == 1
    assert any("1 " in message and "document" in message for message in found.warnings.values())


@pytest.mark.parametrize(
    ("more", "message"),
    [("q9\ta\t1\n", "judges the query `q9`"), ("q1\ta\t2\n", "a second time"), ("q1\tb\t0.5\n", "no whole number")],
)
def test_judgements_that_cannot_be_right_are_refused(tmp_path, embedder, more, message):
    with pytest.raises(UserError, match=message):
        retrieve(tmp_path / "run", embedder, save_beir(tmp_path / "data", more))


def test_a_cross_encoder_orders_each_querys_candidates(tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = save_tiny_bert(tmp_path / "model", labels=("score",))
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    rows, ranks = [], []
    for key, query in QUERIES.items():
        scores = {
            one: model(**tokenizer(query, text, return_tensors="pt")).logits.item() for one, text in DOCUMENTS.items()
        }
        ranks.append(sum(score > scores[RELEVANT[key]] for score in scores.values()))
        rows += [{"query": query, "passage": text, "rel": int(one == RELEVANT[key])} for one, text in DOCUMENTS.items()]
    dataset = {"path": str(save_lines(tmp_path / "pairs.jsonl", rows))}
    quality = run_own(tmp_path / "run", str(folder), task="text-ranking", dataset=dataset).quality
    assert (quality.score, quality.examples) == (pytest.approx(ndcg(ranks)), 3)


@given(st.integers(1, 9), st.integers(1, 30), st.integers(1, 12))
def test_a_search_in_blocks_finds_what_one_product_does(queries, documents, count):
    random = np.random.default_rng(queries * documents)
    asked, index = (random.standard_normal((rows, 4), np.float32) for rows in (queries, documents))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_QUERIES", 4)
        patch.setattr(search, "_DOCUMENTS", 7)
        places, _ = search.nearest(asked, index, count)
    assert np.array_equal(np.sort(places), np.sort(np.argsort(-asked @ index.T)[:, :count]))


def test_a_backup_does_not_take_the_place_of_the_judgements(tmp_path, embedder):
    data = save_beir(tmp_path / "data")
    (data / "qrels" / "test.old.tsv").write_text("query-id\tcorpus-id\tscore\nq1\td\t1\n")
    with pytest.raises(UserError, match=r"both test\.old\.tsv and test\.tsv"):
        retrieve(tmp_path / "run", embedder, data)


@pytest.mark.parametrize(
    ("column", "cells"), [("rank", (0, 1)), ("is_impossible", (True, False)), ("verdict", ("good", "bad"))]
)
def test_a_column_that_may_hold_grades_is_asked_about(tmp_path, embedder, column, cells):
    rows = [{"query": "fruit", "document": text, column: cell} for text, cell in zip("ab", cells, strict=True)]
    with pytest.raises(UserError, match=f"`{column}` .* could say which documents are relevant"):
        retrieve(tmp_path / "run", embedder, save_lines(tmp_path / "pairs.jsonl", rows))


def test_numbered_negatives_are_all_searched(tmp_path, embedder):
    rows = [{"anchor": "fruit", "positive": "apple", "negative_1": "sea", "negative_2": "train"}]
    assert len(retrieve(tmp_path / "run", embedder, save_lines(tmp_path / "rows.jsonl", rows)).answers[0]) == 3
