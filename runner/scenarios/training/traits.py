"""The light half of the training scenario."""

from collections.abc import Iterator

from runner.backends.pytorch.options import PyTorch
from runner.spec.model import Job
from runner.spec.scenario import ScenarioTraits


class TrainingTraits(ScenarioTraits):
    implementation = "runner.scenarios.training.worker:Training"
    implementation_with_ranks = "runner.scenarios.training.data_parallel:DataParallel"
    needs_trained_head = False
    takes_dataset = False
    capability = "backward"
    own_keys = ("mixed_precision", "gradient_accumulation", "lora")

    @classmethod
    def job_faults(cls, job: Job) -> Iterator[str]:
        experiment, least_rows = job.experiment, min(job.timing.batch_size)
        if not isinstance(experiment, PyTorch):
            return
        if experiment.dtype == "fp16":
            yield 'AdamW underflows on fp16 weights; remove `dtype`, and set mixed_precision = "fp16"'
        elif experiment.mixed_precision and experiment.dtype != "fp32":
            yield "mixed_precision keeps the weights in fp32; remove it, or remove `dtype`"
        if experiment.gpus * experiment.gradient_accumulation > least_rows:
            splits = experiment.model_dump(include={"gpus", "gradient_accumulation"}, exclude_defaults=True)
            named = " with ".join(f"{key} = {count}" for key, count in splits.items())
            yield (
                f"{named} cannot split a batch of {least_rows}; "
                "timing.batch_size is the rows of a whole step, so raise it"
            )
