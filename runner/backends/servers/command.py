"""The `server` backend: it starts the user's own command."""

import re
import shlex
from pathlib import Path
from typing import cast

from runner.backends.servers import programs
from runner.backends.servers.backend import StartedBackend
from runner.backends.servers.options import Server
from runner.core.files import stamp_of_files
from runner.core.records import Artifact


class CommandBackend(StartedBackend):
    controls_prompt_cache = False

    @property
    def options(self) -> Server:
        return cast(Server, self.context.job.experiment)

    def versions(self) -> dict[str, str]:
        """A command has none that we could ask for. So that a resume sees an upgrade, its program's date stands in."""
        program = programs.find(self.options.command[0], self.variables, "install it, or correct `command` or `image`")
        return {} if self.options.image else {"program": stamp_of_files([Path(program)])[:12]}

    def weights(self) -> Artifact:
        """Without `{model}` we cannot know what it loads."""
        return super().weights() if self.options.takes("model") else Artifact(path=shlex.join(self.options.command))

    def command(self, artifact: Artifact, port: int) -> list[str]:
        return [self._filled(word, artifact, port) for word in self.options.command]

    def variables_for(self, artifact: Artifact, port: int) -> dict[str, str]:
        return self.variables | {name: self._filled(text, artifact, port) for name, text in self.options.env.items()}

    def _filled(self, word: str, artifact: Artifact, port: int) -> str:
        """Other braces stay, as in an argument that is JSON."""
        values = {"port": port, "model": artifact.path, "context_size": artifact.details["context_size"]}
        values |= {"threads": self.context.threads, "gpus": self.options.gpus}
        return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), word)
