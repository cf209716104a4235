"""What `export` asks of a worker."""

from dataclasses import dataclass, field

from runner.contracts.protocol import HOUR, Stage


@dataclass
class Assembled:
    folder: str  # In the worker's scratch folder.
    usage: list[str] = field(default_factory=list)  # Sentences for the card.
    examples: int = 0  # On so many, its script gave the answers that are scored.
    no_script: str | None = None  # Why it has no script, or one that had to be left out.


@dataclass
class Assemble(Stage[Assembled]):
    """Gather the artifact and all that runs it in one folder, and prove its script on some examples."""

    doing, deadline_s, module = "assembling the folder", 2 * HOUR, "runner.shipping.assemble"
    examples: int
    triton: bool = False
