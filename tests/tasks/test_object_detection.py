"""Detection, against transformers' own post-processing and pycocotools."""

import numpy as np
import pytest

from runner.core.errors import UserError
from runner.tasks.object_detection.precision import MeanAveragePrecision
from tests.support.modules import run_own
from tests.support.more_models import save_coco, save_tiny_detr


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return save_tiny_detr(tmp_path_factory.mktemp("detr"))


@pytest.mark.parametrize("backend", ["pytorch", "onnxruntime"])
def test_boxes_and_classes_are_those_of_transformers(tmp_path, detr, backend):
    from PIL import Image
    from transformers import AutoModelForObjectDetection
    from transformers.models.detr.image_processing_pil_detr import DetrImageProcessorPil

    model, processor = AutoModelForObjectDetection.from_pretrained(detr), DetrImageProcessorPil.from_pretrained(detr)
    dataset = {"path": str(save_coco(tmp_path / "data"))}
    for number, answer in enumerate(
        run_own(tmp_path / "run", str(detr), {"backend": backend}, dataset=dataset).answers
    ):
        image = Image.open(tmp_path / "data" / f"{number}.png")
        outputs = model(**processor(image, return_tensors="pt"))
        [theirs] = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        best = theirs["scores"].argmax()
        left, top, right, bottom = theirs["boxes"][best].tolist()
        assert answer[0]["class"] == model.config.id2label[theirs["labels"][best].item()]
        assert answer[0]["box"] == pytest.approx([left, top, right - left, bottom - top], abs=0.01)


def scorer_of(images):
    scorer = MeanAveragePrecision()
    for label, answer in images:
        scorer.add(label, answer)
    return scorer


@pytest.mark.parametrize("seed", range(4))
def test_a_resample_scores_as_pycocotools_does_with_its_images_repeated(seed):
    random, images = np.random.default_rng(seed), []
    for _ in range(6):
        label = [{"class": str(random.integers(3)), "box": random.uniform(10, 60, 4).tolist()} for _ in range(3)]
        near = (each | {"box": (each["box"] + random.normal(0, 2, 4)).tolist()} for each in label * 2)
        images.append((label, [each | {"score": random.random()} for each in near]))
    drawn = random.integers(6, size=6)
    [ours] = scorer_of(images).weighted(np.bincount(drawn, minlength=6)[None].astype(float))
    assert ours == pytest.approx(scorer_of(images[place] for place in drawn).metrics()["map"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"box": (0.1, 0.1, 0.5, 0.5)}, "shares of the image"),
        ({"box": (50, 40, 88, 58)}, "not corners"),
        ({"categories": [{"id": 7, "name": "dog"}]}, "category_id 3, which is not listed"),
        ({"categories": [{"id": 7, "name": "dog"}, {"id": 3, "name": "emu"}]}, "has no class `?emu"),
        ({"images": [{"id": 0, "file_name": "0.png"}, {"id": 1, "file_name": "lost.png"}]}, "lost.png"),
    ],
)
def test_annotations_that_would_only_lower_the_score_are_refused(tmp_path, detr, changes, message):
    with pytest.raises(UserError, match=message):
        run_own(tmp_path / "run", str(detr), dataset={"path": str(save_coco(tmp_path / "data", **changes))})
