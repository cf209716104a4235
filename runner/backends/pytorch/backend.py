"""The `pytorch` backend: the model as transformers loads it. Importing this package does not import torch."""

import json
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from runner.backends.pytorch.compiling import inductor_folder
from runner.backends.pytorch.options import PyTorch
from runner.backends.pytorch.shipping import shipped
from runner.backends.pytorch.weights import build_weights, loading_versions
from runner.contracts.backend import Backend, Examples, Session
from runner.contracts.context import versions
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Signature
from runner.core.errors import UserError
from runner.core.files import digest_of_value, write_atomically
from runner.core.records import Artifact


class PyTorchBackend(Backend):
    def preload(self) -> None:
        import_module(f"{__package__}.encoder_decoder")  # With the session that it extends.
        if self.context.job.source != "transformers":
            return
        if self.context.device == "cuda" and find_spec("torchao"):
            return  # transformers' models import torchao, whose import starts CUDA. No fork could use the GPU then.
        import_module("transformers.models.auto.modeling_auto")
        import_module("transformers.modeling_utils")
        if (model := self.context.assignment.model) and (kind := model.config.get("model_type")):
            from transformers.models.auto.configuration_auto import model_type_to_module_name

            name = model_type_to_module_name(kind)
            with suppress(ImportError):  # A model that brings its own code has no such module.
                import_module(f"transformers.models.{name}.modeling_{name}")
            if not model.no_weights:
                with suppress(ImportError, AttributeError):  # Else each load compiles this table's 1,000 patterns.
                    import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping(kind)

    def versions(self) -> dict[str, str]:
        found = versions("torch", "transformers")
        if missing := {"torch", "transformers"} - found.keys():
            raise UserError(f"{min(missing)} is not installed; install evenbench with its `pytorch` extra")
        return found | versions("triton", "flash-attn") | loading_versions(self.context)

    def build(self, signature: Signature, examples: Examples) -> Artifact:
        context = self.context
        if signature.decoding and (paths := cast(PyTorch, context.job.experiment).fast_paths()):
            raise UserError(f"{paths} is not for a model with an encoder and a decoder; remove it")
        artifact = build_weights(context, signature, examples)
        if context.job.scenario == "inference" and cast(PyTorch, context.job.experiment).fast_paths():
            proof = self._proof_file(artifact)
            artifact.cached = proof.exists() and artifact.cached is not False
            if not proof.exists():
                from runner.backends.pytorch.proving import prove_fast_paths

                write_atomically(proof, json.dumps(prove_fast_paths(context, signature, examples, artifact.path)))
            artifact.details |= json.loads(proof.read_bytes())
        return artifact

    def load(self, artifact: Artifact, signature: Signature) -> Session:
        from runner.backends.pytorch.encoder_decoder import EncoderDecoderSession
        from runner.backends.pytorch.session import TorchSession

        return (EncoderDecoderSession if signature.decoding else TorchSession)(self.context, signature, artifact.path)

    def shipped(self, artifact: Artifact, signature: Signature) -> Shipped:
        return shipped(self.context, artifact, signature)

    def _proof_file(self, artifact: Artifact) -> Path:
        """It lies among the compiler's files, as it also says that these shapes have been compiled."""
        context = self.context
        shapes = [str(shape) for shape in context.shapes]
        rows = context.assignment.encoded if "dataset" in context.job.timing.sequence_length else None
        key = [shapes, rows and Path(rows).name, artifact.details, self.versions()]
        return inductor_folder(context) / f"proof-{digest_of_value(key)[:20]}.json"
