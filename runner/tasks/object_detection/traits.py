"""What the host knows of object detection."""

from runner.spec.task import TaskTraits


class ObjectDetectionTraits(TaskTraits):
    implementation = "runner.tasks.object_detection.task:ObjectDetection"
    heads = ("ForObjectDetection",)
    reads_text = False
    extra = "detection"
    own_keys = ("image_size",)
    starter_keys = ("# image_size = [480, 800]  # The shortest and the longest edge. Default: the processor's.",)
    example_data = "instances_val.json"
