"""Runs every benchmark, or those named, one after the other. Nothing else may run on the machine meanwhile."""

import subprocess
import sys
from pathlib import Path

known = sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if '__name__ == "__main__"' in path.read_text()
)
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"there is no benchmark {', '.join(unknown)}; there are: {', '.join(known)}")
missed = []
for name in sys.argv[1:] or known:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        missed.append(name)
sys.exit(f"\nmissed or failed: {', '.join(missed)}" if missed else 0)
