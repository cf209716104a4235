import errno

import pytest

from runner.worker.failures import error_event


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (ModuleNotFoundError(name="onnx"), "failed", "onnx is not installed where the worker runs"),
        (OSError(errno.ENOSPC, "", "/cache/x"), "failed", "the disk is full at /cache/x"),
        (RuntimeError("I/O error: No space left on device (os error 28)"), "failed", "the disk is full"),
        (OSError(errno.EROFS, "Read-only file system", "/cache"), "failed", "/cache is read-only"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"), "out_of_memory", "2 GiB"),
        (MemoryError(), "out_of_memory", "MemoryError"),
        (ValueError("caf\udce9"), "failed", "ValueError: caf?"),
    ],
)
def test_what_an_exception_means(error, status, words):
    body = error_event(error, "onnxruntime").body
    assert body["status"] == status
    assert words in body["reason"]
