"""Benchmarks GPT-2 from its config alone. Memory is always tracked; on a GPU, another process on it is an error."""

from runner import Config, Inference, Launcher, PyTorch, launch

launcher = Launcher(isolation="error")
scenario = Inference(batch_size=1, sequence_length=16, new_tokens=4, seconds=1, launches=2)
config = Config(model="openai-community/gpt2", no_weights=True, backend=PyTorch(), launcher=launcher, scenario=scenario)
report = launch(config)
print(report)
