"""What the host must know of an experiment whose model runs outside the worker's own process."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Service:
    """The worker is only its client. So the worker's own memory does not count, and its image is ours on another's."""

    remote: str | None = None  # The host and port of one that runs already. Only such a worker has a network.
    secret: str | None = None  # The variable that holds its key.
    reads_weights: bool = True  # Whether the weights of the transformers model are fetched.
