"""Image files, alone or in folders. They pair by name, as a dataset's do."""

from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.check import check_pair
from rgbt_deploy.frames.names import natural_order, walk
from rgbt_deploy.frames.pairing import HOW_TO_PAIR, Pairing, images_among, pairing_by
from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.base import FramePair, PairedSource, SourceOptions, log, steady_states
from rgbt_deploy.threads import read_ahead

Entry = tuple[Path, dict[str, Path]]  # the path below the source's folder, and each sensor's file


def _below(folder: str) -> dict[str, str]:
    return {file: file[len(folder) + 1 :] for file in walk(folder)}


def _paired(folders: list[str], same: bool, pairing: Pairing) -> tuple[list[Any], list[str]]:
    """The pairs in two folders, and notes on what was passed over."""
    visible = _below(folders[0])
    thermal = visible if same else _below(folders[1])
    found = pairing.among(visible) if same else pairing.between(visible, thermal)
    if found.faults:
        faults = "; ".join(list(dict.fromkeys(found.faults.values()))[:5])
        advice = "Add their partners, or move them away." if found.pairs or pairing.file else HOW_TO_PAIR
        raise SourceError(f"{len(found.faults)} images cannot be paired by name: {faults}. {advice}")
    used = {file for pair in found.pairs for file in pair}
    spare = [file for file in images_among(visible | thermal) if file not in used]
    if spare and not used:
        raise SourceError(
            f"No two images of {' and '.join(folders)} are a pair. {' '.join(found.notes) or HOW_TO_PAIR}"
        )
    if spare:
        found.notes.append(f"{len(spare):,} images are in no pair and are passed over, for example {spare[0]}.")
    return found.pairs, found.notes


def _match(addresses: Mapping[str, Address], pairing: Pairing) -> tuple[list[Entry], list[str]]:
    roots = [Path(address.target) for address in addresses.values()]
    same = len(roots) == 2 and roots[0].samefile(roots[1])
    if not roots[0].is_dir():
        if same:
            raise SourceError(
                f"rgb and ir are both {roots[0]}. Pass each camera's own image, or if this one holds both views, say "
                "where with --rgb-crop and --ir-crop."
            )
        return [(Path(roots[0].name), dict(zip(addresses, roots)))], []
    folders = [root.as_posix() for root in roots]
    if len(folders) == 2:
        groups, notes = _paired(folders, same, pairing)
    else:
        groups = [(file,) for file in images_among(walk(folders[0]))]
        notes = []
    if not groups:
        raise SourceError(f"There are no images in {' or '.join(folders)}. Pass a folder of frames for each sensor.")
    entries = []
    for files in sorted(groups, key=lambda files: natural_order(files[0])):
        name = Path(files[0][len(folders[0]) + 1 :])
        entries.append((name, dict(zip(addresses, map(Path, files)))))
    return entries, notes


class Stills(PairedSource):
    def __init__(self, addresses: Mapping[str, Address], options: SourceOptions) -> None:
        super().__init__(addresses, options)
        self.pairing = pairing_by(options.pair_by)
        self.entries, self.notes = _match(addresses, self.pairing)
        self.length = len(self.entries)
        for note in self.notes:
            log.warning("%s", note)

    def inputs(self) -> Iterator[Any]:
        yield from super().inputs()
        yield self.pairing.file
        yield from (path for _, files in self.entries for path in files.values())

    def _load(self, entry: Entry) -> FramePair:
        name, files = entry
        try:
            rgb, ir = check_pair(files.get("rgb"), files.get("ir"), raw_counts=self.options.ir_bits != 8)
        except InputError as error:
            if any(str(path) in str(error) for path in files.values()):
                raise
            raise InputError(f"{' and '.join(map(str, files.values()))}: {error}") from error
        return FramePair(rgb, ir, steady_states(files), files=files, name=name)  # type: ignore[arg-type]

    def _read(self) -> Generator[FramePair, None, None]:
        yield from read_ahead(self._load, self.entries, workers=2)
