"""Image files, alone or in folders. They pair by name, as a dataset's do."""

from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.check import check_pair
from rgbt_deploy.frames.images import IMAGE_SUFFIXES
from rgbt_deploy.frames.pairing import Words, find_pairs, natural_order, pair_folders, suffix, walk
from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.base import FramePair, PairedSource, SourceOptions, steady_states
from rgbt_deploy.threads import read_ahead

Entry = tuple[Path, dict[str, Path]]  # the path below the source's folder, and each sensor's file


def _in_folders(folders: list[str], same: bool) -> list[Any]:
    if len(folders) == 1:
        return [(file,) for file in walk(folders[0]) if suffix(file) in IMAGE_SUFFIXES]
    pairs, left = find_pairs(walk(folders[0]), Words()) if same else pair_folders(folders[0], folders[1], Words())
    if left:
        faults = "; ".join(list(dict.fromkeys(left.values()))[:5])
        raise SourceError(
            f"{len(left)} images cannot be paired by name: {faults}. Add their partners, or move them away."
        )
    return pairs


def _match(addresses: Mapping[str, Address]) -> list[Entry]:
    roots = [Path(address.target) for address in addresses.values()]
    same = len(roots) == 2 and roots[0].samefile(roots[1])
    if not roots[0].is_dir():
        if same:
            raise SourceError(f"rgb and ir are both {roots[0]}. Pass each camera's own image.")
        return [(Path(roots[0].name), dict(zip(addresses, roots)))]
    folders = [root.as_posix() for root in roots]
    if not (groups := _in_folders(folders, same)):
        raise SourceError(f"There are no images in {' or '.join(folders)}. Pass a folder of frames for each sensor.")
    return [
        (Path(files[0][len(folders[0]) + 1 :]), dict(zip(addresses, map(Path, files))))
        for files in sorted(groups, key=lambda files: natural_order(files[0]))
    ]


def _load(entry: Entry) -> FramePair:
    name, files = entry
    try:
        rgb, ir = check_pair(files.get("rgb"), files.get("ir"))
    except InputError as error:
        if any(str(path) in str(error) for path in files.values()):
            raise
        raise InputError(f"{' and '.join(map(str, files.values()))}: {error}") from error
    return FramePair(rgb, ir, steady_states(files), files=files, name=name)  # type: ignore[arg-type]


class Stills(PairedSource):
    def __init__(self, addresses: Mapping[str, Address], options: SourceOptions) -> None:
        super().__init__(addresses, options)
        self.entries = _match(addresses)
        self.length = len(self.entries)

    def _read(self) -> Generator[FramePair, None, None]:
        yield from read_ahead(_load, self.entries, workers=2)
