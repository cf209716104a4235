import time

import numpy as np
import onnx
import onnxruntime as ort
from onnx import parser

from runner.backends.onnx.cpu_session import CPU, open_graph, session_settings

SQUARE = """
<ir_version: 10, opset_import: ["" : 17]>
square (float[512, 512] x) => (float[512, 512] y) { y = MatMul(x, x) }
"""


def test_the_pool_spins_on_after_a_call_but_for_less_than_by_default(tmp_path):
    """ONNX Runtime ignores a setting that it does not know. CPU time is counted, so other work does not matter."""
    onnx.save(parser.parse_model(SQUARE), path := tmp_path / "square.onnx")

    def spun_s(settings):
        session, most = open_graph(path, settings, [(CPU, {})]), 0
        for _ in range(3):
            session.run(None, {"x": np.ones((512, 512), np.float32)})
            before = time.process_time()
            time.sleep(0.2)
            most = max(most, time.process_time() - before)
        return most

    default, stopping = ort.SessionOptions(), session_settings(2, "all")
    default.intra_op_num_threads = 2
    stopping.add_session_config_entry("session.force_spinning_stop", "1")
    assert spun_s(stopping) < spun_s(session_settings(2, "all")) < 0.75 * spun_s(default)
