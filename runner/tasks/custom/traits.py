"""What the host knows of a model of the user's own."""

from runner.spec.task import TaskTraits


class CustomTraits(TaskTraits):
    implementation = "runner.tasks.custom.task:Custom"
    reads_text = False
    may_have_length = True
    own_keys = ("tolerance",)
    example_data = "rows.npz"
    example_columns = '{ label = "y" }'
