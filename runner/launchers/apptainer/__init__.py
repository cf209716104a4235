"""Workers in Apptainer, which clusters allow where they forbid Docker."""

from runner.launchers.apptainer.launcher import ApptainerLauncher

__all__ = ["ApptainerLauncher"]
