"""The options of the `torchscript` backend. `runner check` imports this, so it imports nothing heavy."""

from pydantic import Field

from runner.plugin import Options


class TorchScript(Options):
    """Traces the model with TorchScript, and runs that file on the CPU."""

    implementation = "evenbench_torchscript.backend:TorchScriptBackend"

    freeze: bool = Field(True, description="Fold the weights into the graph as constants.")

    def refusal(self, device: str) -> str | None:
        if device != "cpu" or self.dtype != "fp32":
            return 'torchscript runs in fp32 on the CPU; remove `dtype`, and set device = "cpu"'
        return None
