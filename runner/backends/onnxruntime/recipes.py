"""The options of the `onnxruntime` backend that `tune` tries."""

from runner.spec.experiment import TuningRecipe

_DYNAMIC, _STATIC = {"quantization": {"mode": "dynamic"}}, {"quantization": {"mode": "static"}}
_WEIGHTS_8, _WEIGHTS_4 = ({"quantization": {"mode": "weight-only", "bits": bits}} for bits in (8, 4))
_FP16, _TENSORRT = {"dtype": "fp16"}, {"provider": "tensorrt"}
# Storing only the weights as integers pays where a step reads them all for one token.
_GENERATION = "text-generation"
_IMAGES = "image-classification"
_FUSED, _SHARED = {"fuse": True}, {"shared_cache": True}
_REPLAYED = _FP16 | {"cuda_graph": True}
_NOT_LIKE_BERT = (
    _GENERATION,
    _IMAGES,
    "custom",
    "translation",
    "summarization",
    "automatic-speech-recognition",
    "object-detection",
)

RECIPES = {
    "cpu": [
        TuningRecipe(10, "dynamic-int8", _DYNAMIC),
        TuningRecipe(15, "dynamic-int8-shared-cache", _DYNAMIC | _SHARED, only_task=_GENERATION),
        TuningRecipe(30, "static-int8", _STATIC),
        TuningRecipe(60, "weight-only-int4", _WEIGHTS_4, only_task=_GENERATION),
        TuningRecipe(65, "weight-only-int4-shared-cache", _WEIGHTS_4 | _SHARED, only_task=_GENERATION),
        TuningRecipe(70, "weight-only-int8", _WEIGHTS_8, only_task=_GENERATION),
        TuningRecipe(80, "fp32", {}),
    ],
    "cuda": [
        TuningRecipe(5, "fp16-fused-cuda-graph", _FUSED | _REPLAYED, except_tasks=_NOT_LIKE_BERT),
        TuningRecipe(5, "fp16-cuda-graph", _REPLAYED, only_task=_IMAGES),
        TuningRecipe(5, "fp16-shared-cache", _SHARED | _REPLAYED, only_task=_GENERATION),
        TuningRecipe(10, "fp16", _FP16),
        TuningRecipe(15, "weight-only-int4-shared-cache", _WEIGHTS_4 | _SHARED | _REPLAYED, only_task=_GENERATION),
        TuningRecipe(25, "fp16-fused", _FUSED | _FP16, except_tasks=_NOT_LIKE_BERT),
        TuningRecipe(40, "tf32", {"tf32": True}),
        TuningRecipe(55, "fp32-fused-cuda-graph", _FUSED | {"cuda_graph": True}, except_tasks=_NOT_LIKE_BERT),
        TuningRecipe(60, "fp32", {}),
        TuningRecipe(80, "weight-only-int4", _WEIGHTS_4 | _FP16, only_task=_GENERATION),
        TuningRecipe(85, "weight-only-int8-shared-cache", _WEIGHTS_8 | _SHARED | _REPLAYED, only_task=_GENERATION),
        TuningRecipe(90, "weight-only-int8", _WEIGHTS_8 | _FP16, only_task=_GENERATION),
        TuningRecipe(100, "tensorrt-fp16", _TENSORRT | _FP16),
        TuningRecipe(110, "tensorrt-static-int8", _TENSORRT | _STATIC),
        TuningRecipe(120, "tensorrt-fp32", _TENSORRT),
    ],
}
