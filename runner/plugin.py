"""What the options of a backend from another package are made of. Its Backend imports `runner.worker.plugin`."""

from runner.spec.experiment import CalibrationRows
from runner.spec.fields import LocalPath, Table
from runner.spec.plugins import Options

__all__ = ["CalibrationRows", "LocalPath", "Options", "Table"]
