"""Which files an export writes, and writing them so that none is replaced unless all have passed their check."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from rgbt_deploy.errors import BackendError, ExportError, InputError, ModelFileError
from rgbt_deploy.export.graph import Builder, SourceGraph
from rgbt_deploy.files import EXPORT_FILE, PathLike, atomic_path, read_limited
from rgbt_deploy.runtime.backends import BACKENDS
from rgbt_deploy.runtime.describe import read_metadata
from rgbt_deploy.runtime.engine import RGBTEngine
from rgbt_deploy.runtime.metadata import EndToEndFile, Metadata

_RUN_BY = {"onnx": "onnxruntime", "engine": "tensorrt", "native": "native"}  # the backend of each format
SUFFIXES = {name: BACKENDS[backend].suffixes[0] for name, backend in _RUN_BY.items()}


class Target(NamedTuple):
    format: str
    path: Path
    builder: Builder
    required: bool


def builder_for(format: str, arch: str | None = None, dla: int | None = None) -> Builder:
    """Raises BackendError if this machine cannot build the format."""
    if format == "engine":
        from rgbt_deploy.export.tensorrt import builder

        return builder(dla)
    if format == "native":
        from rgbt_deploy.export.native import builder as native_builder

        return native_builder(arch)
    missing = None if find_spec("onnxruntime") else "ONNX Runtime is not installed"
    return Builder(lambda source, notes: source.graph.SerializeToString(), missing)


def _stem(source: Path | None, output: PathLike | None, mark: str) -> str:
    """`mark` ends a name that the user did not choose."""
    if output is None:
        if source is None:
            raise InputError("A model in memory has no path. Pass output, like output='model.onnx'.")
        return str(source.with_suffix("")) + mark
    if Path(output).is_dir() or str(output).endswith(("/", os.sep)):
        return str(Path(output) / (source.stem if source else "model")) + mark
    return str(Path(output).with_suffix("") if Path(output).suffix.lower() in SUFFIXES.values() else output)


def plan_targets(
    weights: Any,
    formats: str | Iterable[str] | None,
    output: PathLike | None,
    arch: str | None,
    dla: int | None,
    notes: list[str],
    mark: str = "",
) -> list[Target]:
    source = Path(weights) if isinstance(weights, str | os.PathLike) else None
    if source is None and not hasattr(weights, "spec"):
        raise InputError(
            f"weights is a {type(weights).__name__}. Pass a path, or a model from load_model or build_model."
        )
    if source and not source.is_file():
        read_limited(source, EXPORT_FILE)  # for its error, ahead of any about this machine
    names = [name.strip().lower() for name in (formats.split(",") if isinstance(formats, str) else formats or [])]
    if unknown := [name for name in names if name not in SUFFIXES]:
        raise InputError(f"There is no format {unknown[0]!r}. Choose from: {', '.join(SUFFIXES)}.")
    implied = {name: f"--output {output}" for name, suffix in SUFFIXES.items() if str(output).lower().endswith(suffix)}
    implied |= {"native": "--arch"} if arch else {}
    implied |= {} if dla is None else {"engine": "--dla"}
    for name, option in implied.items():
        if names and name not in names:
            raise InputError(f"{option} is for the {name} format, but --format is {','.join(names)}. Make them agree.")

    targets = []
    stem = _stem(source, output, mark)
    for name in dict.fromkeys(names or SUFFIXES):
        path = Path(stem + SUFFIXES[name])
        required = bool(names) or name in implied
        if path.is_dir():
            raise InputError(f"{path} is a folder. Pass another --output.")
        if source and path.exists() and path.samefile(source):
            if required:
                raise InputError(f"The export would overwrite its source, {source}. Pass another --output.")
            continue
        try:
            builder = builder_for(name, arch, dla)
            if builder.cannot_run and not required and name != "onnx":
                raise BackendError(builder.cannot_run)
            targets.append(Target(name, path, builder, required))
        except BackendError as error:
            if required:
                raise
            notes.append(f"Left out {path.name}: {error}")
    if not targets:
        raise BackendError(f"This machine can build no engine from {source}. {' '.join(notes)}")
    return targets


def _check(built: Path, target: Target, source: SourceGraph) -> None:
    with RGBTEngine(built, device="cpu" if target.format == "onnx" else "auto", check=False) as engine:
        # A plan has only a sample of the reference, but knows how much its runtime may round.
        noise = read_metadata(built).reference.noise if target.format == "engine" else source.metadata.reference.noise
        mismatch = engine.mismatch(replace(source.metadata.reference, noise=noise))
    if mismatch:
        raise ExportError(
            f"{target.path} was not written, because it does not compute what its source does: {mismatch}. "
            "Export without --fp16, or leave this format out with --format."
        )


def _settings(metadata: Metadata) -> dict[str, object]:
    spec = metadata.spec
    return {
        "model": spec.model,
        "classes": spec.class_names,
        "precision": spec.precision,
        "size": spec.size,
        "batch": (spec.batch, spec.dynamic_batch),
        "rig": spec.to_dict()["rig"],
        "thermal mapping": spec.thermal,
        "GPU": metadata.built.get("arch"),
    }


def _replacing(earlier: Path, built: Path) -> list[str]:
    """A note, if a file is about to be replaced by one of other settings."""
    if not earlier.exists():
        return []
    try:
        old, new = (_settings(read_metadata(path)) for path in (earlier, built))
    except EndToEndFile:
        return [f"Replaced {earlier}, an end-to-end export."]
    except ModelFileError:
        return [f"Replaced {earlier}, which was not a whole export of ours."]
    changed = [
        f"{name} (it was {old[name]})" if name == "precision" else name for name in old if old[name] != new[name]
    ]
    return [f"Replaced {earlier}, an export with other settings: {', '.join(changed)}."] if changed else []


def _build(source: SourceGraph, target: Target, partial: Path) -> list[str]:
    notes: list[str] = []
    partial.write_bytes(target.builder.build(source, notes))
    if target.builder.cannot_run:
        notes.append(f"{target.path.name} will be checked when it is loaded, not now: {target.builder.cannot_run}")
    else:
        _check(partial, target, source)
    return notes + _replacing(target.path, partial)


def write_targets(source: SourceGraph, targets: list[Target], notes: list[str]) -> dict[str, Path]:
    """An engine that nobody asked for may fail, and the other files are written all the same."""
    files: dict[str, Path] = {}
    with ExitStack() as finished:
        for target in targets:
            try:
                with ExitStack() as attempt:
                    notes += _build(source, target, attempt.enter_context(atomic_path(target.path)))
                    finished.push(attempt.pop_all())
                files[target.format] = target.path
            except Exception as error:
                if target.required or target.format == "onnx" or (target is targets[-1] and not files):
                    raise
                stale = " The file of that name is from an earlier export." if target.path.exists() else ""
                notes.append(f"Left out {target.path.name}: {error}{stale}")
    return files
