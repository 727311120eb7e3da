"""Which files an export writes, and writing them so that none is replaced unless all have passed their check."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from rgbt_deploy.errors import BackendError, ExportError, InputError, UnsupportedOperator
from rgbt_deploy.export.source import Source
from rgbt_deploy.files import EXPORT_FILE, PathLike, atomic_path, read_limited
from rgbt_deploy.runtime.engine import RGBTEngine

SUFFIXES = {"onnx": ".onnx", "engine": ".engine", "native": ".rgbt"}


class Builder(NamedTuple):
    build: Callable[[Source, list[str]], bytes]  # which may add notes for the user
    cannot_run: str | None = None  # why this machine cannot check the file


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


def _stem(source: Path | None, output: PathLike | None) -> str:
    if output is None:
        if source is None:
            raise InputError("A model in memory has no path. Pass output, like output='model.onnx'.")
        return str(source.with_suffix(""))
    if Path(output).is_dir() or str(output).endswith(("/", os.sep)):
        return str(Path(output) / (source.stem if source else "model"))
    return str(Path(output).with_suffix("") if Path(output).suffix.lower() in SUFFIXES.values() else output)


def plan_targets(
    weights: Any,
    formats: str | Iterable[str] | None,
    output: PathLike | None,
    arch: str | None,
    dla: int | None,
    notes: list[str],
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

    targets, stem = [], _stem(source, output)
    for name in dict.fromkeys(names or SUFFIXES):
        path, required = Path(stem + SUFFIXES[name]), bool(names) or name in implied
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


def _check(built: Path, target: Target, source: Source) -> None:
    with RGBTEngine(built, device="cpu" if target.format == "onnx" else "auto", check=False) as engine:
        mismatch = engine.mismatch(source.metadata.reference)
    if mismatch:
        raise ExportError(
            f"{target.path} was not written, because it does not compute what its source does: {mismatch}. "
            "Export without --fp16, or leave this format out with --format."
        )


def write_targets(source: Source, targets: list[Target], notes: list[str]) -> dict[str, Path]:
    files = {}
    with ExitStack() as finished:
        for target in targets:
            try:
                data = target.builder.build(source, notes)
            except UnsupportedOperator as error:
                if target.required or len(targets) == 1:
                    raise
                notes.append(f"Left out {target.path.name}: {error}")
                continue
            built = finished.enter_context(atomic_path(target.path))
            built.write_bytes(data)
            if target.builder.cannot_run:
                notes.append(
                    f"{target.path.name} will be checked when it is loaded, not now: {target.builder.cannot_run}"
                )
            else:
                _check(built, target, source)
            files[target.format] = target.path
    return files
