name: evenbench
description: Times a spec at an earlier commit and at this one, in turns, and fails if it became slower or worse.
inputs:
  spec:
    description: The path of the spec.
    required: true
  against:
    description: The commit to compare with. By default a pull request's base, or the commit before a push.
    default: ${{ github.event.pull_request.base.sha || github.event.before }}
  max-slowdown:
    description: How much more time an experiment may take.
    default: 5%
  max-score-drop:
    description: How much worse its score may be.
    default: 1%
  strict:
    description: With `true`, an unclear check fails too.
    default: "false"
  extras:
    description: The extras to install evenbench with, unless `runner` is on the path already.
    default: onnxruntime
  launcher:
    description: Where workers run.
    default: process
runs:
  using: composite
  steps:
    - shell: bash
      # Inputs reach the script as variables, so that no text in them is run.
      env:
        SPEC: ${{ inputs.spec }}
        AGAINST: ${{ inputs.against }}
        MAX_SLOWDOWN: ${{ inputs.max-slowdown }}
        MAX_SCORE_DROP: ${{ inputs.max-score-drop }}
        STRICT: ${{ inputs.strict }}
        EXTRAS: ${{ inputs.extras }}
        LAUNCHER: ${{ inputs.launcher }}
      run: |
        if [[ "$AGAINST" =~ ^0*$ ]]; then
          echo "::error::This event names no earlier commit; set the input \`against\`." && exit 2
        fi
        command -v runner >/dev/null || python -m pip install --quiet "$GITHUB_ACTION_PATH[$EXTRAS]"
        # A checkout is shallow by default, and then lacks the other commit.
        if ! commit=$(git rev-parse --verify --quiet --end-of-options "$AGAINST^{commit}"); then
          git fetch --quiet --no-tags --depth 1 -- origin "$AGAINST"
          commit=$(git rev-parse FETCH_HEAD)
        fi
        flags=(--max-slowdown "$MAX_SLOWDOWN" --max-score-drop "$MAX_SCORE_DROP" --launcher "$LAUNCHER")
        if [ "$STRICT" = true ]; then flags+=(--strict); fi
        runner compare --against "$commit" "${flags[@]}" -- "$SPEC"
