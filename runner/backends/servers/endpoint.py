"""The `endpoint` backend: it speaks to a server that is running already."""

import os
from contextlib import closing
from pathlib import Path
from typing import cast

from runner.backends.servers.backend import EngineBackend
from runner.backends.servers.connection import Connection
from runner.backends.servers.options import Endpoint
from runner.core.errors import UserError
from runner.core.paths import SECRET_PATH_VARIABLE
from runner.core.records import Artifact


class EndpointBackend(EngineBackend):
    controls_prompt_cache = False

    @property
    def options(self) -> Endpoint:
        return cast(Endpoint, self.context.job.experiment)

    def versions(self) -> dict[str, str]:
        """What the server says of itself, which is all by which a resume can tell that it has changed."""
        with closing(self.connect(None)) as connection:
            return {"served_model": connection.profile.listing["id"], "server": connection.version() or "unknown"}

    def weights(self) -> Artifact:
        return Artifact(path=self.options.url)

    def connect(self, artifact: Artifact | None) -> Connection:
        return Connection(self.options, self.options.url, key=self._key(), model=self.options.served_model)

    def _key(self) -> str | None:
        """A container gets it in a file, as `docker inspect` shows variables."""
        name, file = self.options.service().secret or "", os.environ.get(SECRET_PATH_VARIABLE)
        key = (Path(file).read_text() if file else os.environ.get(name, "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"{name} holds a line break or another character that no key has; set it again")
        return key or None
