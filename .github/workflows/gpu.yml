name: GPU

# Not on pull requests: a self-hosted runner would run anyone's code, with access to Docker.
on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      spec:
        description: The spec to benchmark
        default: bert-ort

permissions:
  contents: read

concurrency:
  group: gpu-${{ github.ref }}

jobs:
  gpu:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    env:
      SPEC: ${{ inputs.spec || 'bert-ort' }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: make setup
      - name: Check the machine
        run: .venv/bin/runner doctor --device cuda
      - name: Build the images
        run: make images
      - name: Test on the GPU
        run: make test-gpu
      - name: Benchmark
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        # Without the device, a machine that has lost its GPU would publish the CPU's figures.
        run: make bench SPEC="$SPEC" ARGS="--set device=cuda"
      - name: Upload the results
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: results-${{ github.run_id }}-${{ github.run_attempt }}
          path: results/
