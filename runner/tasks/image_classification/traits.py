"""What the host knows of image classification."""

from runner.spec.task import Config, TaskTraits


class ImageClassificationTraits(TaskTraits):
    implementation = "runner.tasks.image_classification.task:ImageClassification"
    heads = ("ForImageClassification", "ForImageClassificationWithTeacher")
    reads_text = False

    @classmethod
    def has_head(cls, config: Config) -> bool:
        """timm's configs have keys of their own."""
        return super().has_head(config) or ("pretrained_cfg" in config and bool(config.get("num_classes")))
