"""rgbt-demo"""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rgbt_deploy.cli import common
from rgbt_deploy.cli.flags import Device
from rgbt_deploy.errors import InputError
from rgbt_deploy.machine import require

if TYPE_CHECKING:
    from rgbt_deploy.runtime.engine import RGBTEngine

SCENES = 320, 64  # for training and for validation
_SHOWN = 1000, 1001  # the seeds of a day and a night that training has not seen


def _save_picture(engine: "RGBTEngine", conf: float, path: Path) -> None:
    import numpy as np

    from rgbt_deploy.data.synthetic import make_scene
    from rgbt_deploy.frames.draw import draw_boxes
    from rgbt_deploy.frames.images import write_image

    rows = []
    for title, seed in zip(("day", "night"), _SHOWN):
        scene = make_scene(seed, (384, 480))
        found = engine.infer(scene.rgb, scene.ir, conf=conf, iou=0.5, agnostic=True)
        captions = [f"{label} {score:.2f}" for label, score in zip(found.labels, found.scores)]
        rows.append(np.hstack([draw_boxes(frame, found.boxes, found.class_ids, captions) for frame in scene[:2]]))
        alone = f"{scene.shown.count('rgb')} only in visible, {scene.shown.count('ir')} only in thermal"
        print(f"{title}: {len(scene.boxes)} objects ({alone}). Found: {', '.join(captions) or 'nothing'}")
    write_image(path, np.vstack(rows))


def command(
    output: Annotated[Path | None, Option(help="An empty or new folder. Default: a new runs/demoN.")] = None,
    epochs: Annotated[int, Option(help="Of training.")] = 20,
    device: Device = "auto",
) -> None:
    """Generate day and night scenes, train a small model on them, export it, detect, and time it. No downloads."""
    torch = require("torch", "The demo", "train")
    from rgbt_deploy.bench.latency import measure
    from rgbt_deploy.data.synthetic import make_scene, write_scenes
    from rgbt_deploy.evaluation.evaluate import evaluate
    from rgbt_deploy.export import export
    from rgbt_deploy.runtime.backends.onnxruntime import import_onnxruntime
    from rgbt_deploy.runtime.engine import RGBTEngine
    from rgbt_deploy.training.train import train

    import_onnxruntime("The demo")

    folder = output or next(path for n in itertools.count(1) if not (path := Path(f"runs/demo{n}")).exists())
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not empty. Pass another --output, or none for a new folder in runs/.")
    if device == "auto" and not torch.cuda.is_available():
        device = "cpu"  # this is small enough for it, so a CPU-only torch beside a GPU is no fault here

    print(f"1. Generating {sum(SCENES)} scenes")
    data = write_scenes(folder / "scenes", *SCENES)
    print("\n2. Training")
    run = train(data=data, epochs=epochs, imgsz=160, val_every=5, output=folder / "train", device=device)
    print("\n3. Exporting")
    exported = export(run.best, format="onnx" if device == "cpu" else None, output=folder / "model.onnx")
    print("\n".join([*(f"Wrote {path}" for path in exported.files.values()), *exported.notes]))

    fastest = next(exported.files[kind] for kind in ("engine", "native", "onnx") if kind in exported.files)
    with RGBTEngine(fastest, device="cpu" if device == "cpu" else "auto") as engine:
        print(f"\n4. Detecting, with {engine.backend} on {engine.device}")
        both, visible, thermal = (evaluate(engine, data, without=lost) for lost in (None, "ir", "rgb"))
        print(f"AP50 {both.ap50:.2f} with both, {visible.ap50:.2f} with visible alone, {thermal.ap50:.2f} with thermal")
        _save_picture(engine, both.suggested.conf, folder / "demo.png")
        print("\n5. Timing")
        latency = measure(engine, *make_scene(0)[:2], runs=200)
        print(f"{latency.p50_ms:.2f} ms from frames to boxes (99th percentile {latency.p99_ms:.2f} ms)")
    print(f"\nOpen {folder / 'demo.png'}: visible on the left, thermal on the right.")


def main() -> None:
    common.run(command)
