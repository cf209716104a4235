"""What the host knows of filling masks."""

from runner.spec.task import TaskTraits


class FillMaskTraits(TaskTraits):
    implementation = "runner.tasks.fill_mask.task:FillMask"
    heads = ("ForMaskedLM",)
    head_is_often_replaced = True
    example_columns = '{ text = "text" }'
