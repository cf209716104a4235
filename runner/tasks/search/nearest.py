"""An exact search that holds only a block of scores at a time."""

import numpy as np

from runner.contracts.signature import Array

_QUERIES, _DOCUMENTS = 512, 8192  # A block of 17 MB.


def nearest(queries: Array, documents: Array, count: int) -> tuple[Array, Array]:
    """For each query, the places of the documents with the largest dot products, and those. In no order."""
    blocks = (
        _nearest(queries[first : first + _QUERIES], documents, count) for first in range(0, len(queries), _QUERIES)
    )
    places, scores = map(np.vstack, zip(*blocks, strict=True))
    return places, scores


def _nearest(queries: Array, documents: Array, count: int) -> tuple[Array, Array]:
    places, scores = np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0), np.float32)
    for first in range(0, len(documents), _DOCUMENTS):
        own, block = _largest(queries @ documents[first : first + _DOCUMENTS].T, count)
        kept, scores = _largest(np.hstack([scores, block]), count)
        places = np.take_along_axis(np.hstack([places, own + first]), kept, axis=1)
    return places, scores


def _largest(scores: Array, count: int) -> tuple[Array, Array]:
    places = np.argpartition(scores, -min(count, scores.shape[1]), axis=1)[:, -count:]
    return places, np.take_along_axis(scores, places, axis=1)
