"""What the Orin's machine code finds in the real validation pairs, run on the CPU behind the emulated driver.

python -m benchmarks.native_accuracy [--int8] [--json FILE]

It takes about ten minutes. tanh.approx is given all of its documented error.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.gpu import DATA
from rgbt_deploy import RGBTEngine, evaluate, export
from rgbt_deploy.export.native.gpus import KNOWN_GPUS
from rgbt_deploy.files import write_json
from tests.emulator.driver import Driver, pretend_to_be
from tests.scenes import matched_boxes
from tests.shared import msrs_pair

WEIGHTS, MSRS = DATA / "weights/best.pt", DATA / "data/msrs/data.yaml"
LEAST_MATCHED, MOST_AP_LOST = 0.98, 0.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--imgsz", type=int, nargs=2, default=(480, 640))
    parser.add_argument("--json")
    given, orin = parser.parse_args(), KNOWN_GPUS[87]
    with tempfile.TemporaryDirectory() as folder:
        driver = Driver(Path(folder))
        pretend_to_be(orin.arch, orin.multiprocessors, orin.shared_memory)
        plain = export(WEIGHTS, format="onnx", imgsz=given.imgsz, output=folder).files["onnx"]
        options = {"int8": True, "data": MSRS} if given.int8 else {"fp16": True}
        path = export(plain, format="native", arch="sm_87", **options).files["native"]
        with RGBTEngine(path) as engine:
            scores, exact = evaluate(engine, MSRS), evaluate(plain, MSRS, device="cpu")
            results = {"precision": engine.spec.precision, "ap50": scores.ap50, "ap": scores.ap, "float32_ap": exact.ap}
            met = exact.ap - scores.ap <= MOST_AP_LOST
            if not given.int8:
                expected = json.loads((DATA / "weights/best.val.json").read_text())
                matched, totals = matched_boxes(
                    (engine.infer(*msrs_pair(name)) for name in expected), expected.values()
                )
                results |= {"matched": matched.tolist(), "boxes": totals.tolist()}  # of the paper's code, and of ours
                met &= (matched >= LEAST_MATCHED * totals).all()
    assert not driver.faults, driver.faults[0]
    print(results, "met" if met else "MISSED")
    if given.json:
        write_json(given.json, results)


if __name__ == "__main__":
    main()
