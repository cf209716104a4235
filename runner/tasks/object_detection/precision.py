"""COCO's mean average precision. pycocotools matches the boxes, and gives the score."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cached_property
from io import StringIO
from typing import Any

import numpy as np

from runner.core.metrics import Floats, resampled
from runner.core.records import Metric
from runner.tasks.common.scorers import Scorer

Objects = list[dict[str, Any]]


class MeanAveragePrecision(Scorer):
    metric = Metric(name="map", higher_is_better=True, scale="share", formula="resampled")
    has_right_answers = False
    libraries = ("pycocotools.cocoeval",)

    def __init__(self) -> None:
        super().__init__()
        self._images: list[tuple[Objects, Objects]] = []

    def tally(self, label: Objects, answer: Objects) -> tuple[float, ...]:
        self._images.append((label, answer))
        return (len(label),)

    def metrics(self) -> dict[str, float]:
        stats = (float(each) if each >= 0 else np.nan for each in self._evaluated.stats)  # -1 stands for no objects.
        return dict(zip(("map", "map_50", "map_75"), stats, strict=False))

    def statistics(self, groups: list[Any], seed: int) -> Floats:
        if not self.count:
            return self.values
        return resampled(self.weighted, self.count, 1 / max(1.0, float(self.values.sum())), seed)

    def weighted(self, weights: Floats) -> Floats:
        """For each row of weights, the score if each image counted so often. pycocotools takes seconds for each."""
        sums, classes, recalls = np.zeros(len(weights)), np.zeros(len(weights)), self._evaluated.params.recThrs
        for images, is_hit, is_miss, expected in self._classes:
            total, drawn = weights @ expected, weights[:, images]
            for hit, miss in zip(is_hit, is_miss, strict=True):
                hits, misses = drawn[:, hit].cumsum(axis=1), (drawn * miss).cumsum(axis=1)[:, hit]
                best = np.maximum.accumulate((hits / np.maximum(hits + misses, 1))[:, ::-1], axis=1)[:, ::-1]
                reached = np.searchsorted(recalls, hits / np.maximum(total, 1)[:, None], "right")
                sums += (np.diff(reached, prepend=0) * best).sum(axis=1) / len(recalls) / len(is_hit)
            classes += total > 0
        return np.where(classes > 0, sums / np.maximum(classes, 1), np.nan)

    @cached_property
    def _classes(self) -> list[tuple[Any, Any, Any, Floats]]:
        found, every_size = defaultdict(list), self._evaluated.params.areaRng[0]
        for entry in self._evaluated.evalImgs:
            if entry and entry["aRng"] == every_size:
                found[entry["category_id"]].append(entry)
        return list(map(self._ranked, found.values()))

    def _ranked(self, entries: list[Any]) -> tuple[Any, Any, Any, Floats]:
        """Of one class: each detection's image, best first; hits and misses at each overlap; each image's objects."""
        order, expected = (
            np.argsort([-score for each in entries for score in each["dtScores"]], kind="stable"),
            np.zeros(self.count),
        )
        images = np.array([each["image_id"] for each in entries for _ in each["dtScores"]], int)[order]
        matched, ignored = (
            np.hstack([each[key] for each in entries])[:, order] > 0 for key in ("dtMatches", "dtIgnore")
        )
        for each in entries:
            expected[each["image_id"]] = np.count_nonzero(np.asarray(each["gtIgnore"]) == 0)
        return images, matched & ~ignored, ~matched & ~ignored, expected

    @cached_property
    def _evaluated(self) -> Any:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        names = sorted({each["class"] for label, _ in self._images for each in label})
        ids, sides = {name: place for place, name in enumerate(names)}, [COCO(), COCO()]
        lists = {"images": range(self.count), "categories": range(len(ids))}
        with redirect_stdout(StringIO()):
            for side, coco in enumerate(sides):
                coco.dataset = {key: [{"id": one} for one in each] for key, each in lists.items()}
                coco.dataset["annotations"] = [
                    each | {"id": key} for key, each in enumerate(self._annotations(side, ids), 1)
                ]
                coco.createIndex()
            evaluation = COCOeval(*sides, "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return evaluation

    def _annotations(self, side: int, ids: dict[str, int]) -> Iterator[dict[str, Any]]:
        for image, both in enumerate(self._images):
            for each in (each for each in both[side] if each["class"] in ids):
                box, own = each["box"], {"iscrowd": int(each.get("is_crowd", 0)), "score": each.get("score")}
                yield {
                    "image_id": image,
                    "category_id": ids[each["class"]],
                    "bbox": box,
                    "area": box[2] * box[3],
                    **own,
                }
