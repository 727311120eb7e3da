"""Automatic registration on random rigs with a known answer. Run: python -m benchmarks.registration

Each rig's thermal camera is 320x240 and sees a real aligned thermal frame rolled, zoomed and shifted at random.
"""

import argparse
import json
import platform
import re
import time
from pathlib import Path

import cv2
import numpy as np

from rgbt_deploy.files import write_json
from rgbt_deploy.registration import RegistrationError, register
from tests.rigs import aligned_pairs, mean_error, random_rig, through_rig
from tests.shared import shared


def trial(visible, thermal, matrix, own_offset):
    thermal = [through_rig(frame, matrix) for frame in thermal]
    started = time.process_time()
    try:
        found = register(visible, thermal)
    except RegistrationError as error:
        share = re.search(r"at best (\d+)%", str(error))
        return {"refused": True, "agreement_percent": int(share[1]) if share else None}
    error = mean_error(found.rig, matrix)
    return {
        "refused": False,
        "cpu_seconds": round(time.process_time() - started, 2),
        "visible_px": round(error, 2),
        "thermal_px": round(error / float(np.sqrt(np.linalg.det(matrix))), 2),
        "visible_px_less_own_offset": round(mean_error(found.rig, own_offset @ matrix), 2),
    }


def summary(trials):
    accepted = [result for result in trials if not result["refused"]]
    figures = {"trials": len(trials), "refused": len(trials) - len(accepted)}
    figures["highest_refused_agreement_percent"] = max(result.get("agreement_percent") or 0 for result in trials)
    for key in accepted[0].keys() - {"refused"} if accepted else ():
        values = [result[key] for result in accepted]
        figures[key] = {"median": round(float(np.median(values)), 2), "worst": max(values)}
        if key != "cpu_seconds":
            figures[key]["within_2"] = sum(value <= 2 for value in values)
    return dict(sorted(figures.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--json", type=Path, default=Path(__file__).parent / "results/registration.json")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    random = np.random.RandomState(options.seed)
    msrs, sequence = aligned_pairs("msrs/images/visible/val"), aligned_pairs("sequence/visible/0117_1620")
    # Near infrared, from the same sensor as the colour, so that these are aligned exactly.
    folder = shared("data/vedai/Vehicules512")
    colour, infrared = (
        [cv2.resize(cv2.imread(str(path), mode)[:384], (640, 480)) for path in sorted(folder.glob(pattern))]
        for pattern, mode in (("*_co.png", cv2.IMREAD_COLOR), ("*_ir.png", cv2.IMREAD_GRAYSCALE))
    )
    aerial = list(zip(colour, infrared))

    # "Aligned" datasets are not quite. MSRS's own offset is measured on its other split, with no rig in between.
    own = register(*zip(*aligned_pairs("msrs/images/visible/train", step=6)), pairs=39).rig
    results = {"msrs_own_offset_px": round(mean_error(own, np.eye(3)), 2)}
    for name, pairs, count, rigs, related in (
        ("msrs, 10 pairs", msrs, 10, 10, True),
        ("vedai, 2 pairs", aerial, 2, 10, True),
        ("m3svd, 10 pairs of one scene half in smoke", sequence, 10, 10, True),
        ("msrs, 1 pair", msrs, 1, 30, True),
        ("unrelated, 10 pairs", msrs, 10, 10, False),
        ("unrelated, 1 pair", msrs, 1, 50, False),
    ):
        offset, trials = np.array(own.homography) if pairs is msrs else np.eye(3), []
        for _ in range(rigs):
            chosen = random.choice(len(pairs), count, replace=False)
            # Neighbouring frames show the same street, so an unrelated one comes from far away.
            partners = chosen if related else (chosen + random.randint(20, 45, count)) % len(pairs)
            visible, thermal = [pairs[i][0] for i in chosen], [pairs[i][1] for i in partners]
            trials.append(trial(visible, thermal, random_rig(random), offset))
        results[name] = summary(trials)
        print(name, json.dumps(results[name]), flush=True)
    setting = {"version": 1, "seed": options.seed, "machine": platform.machine(), "opencv": cv2.__version__}
    write_json(options.json, setting | results)


if __name__ == "__main__":
    main()
