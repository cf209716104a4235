"""Workers in containers."""

from runner.launchers.docker.launcher import DockerLauncher

__all__ = ["DockerLauncher"]
