import argparse

from benchmarks import meter
from benchmarks.meter.boards import BOARDS
from benchmarks.meter.model import measure
from benchmarks.meter.report import print_rows, print_totals
from rgbt_deploy.files import write_json
from rgbt_deploy.runtime.native_file import NativeFile


def main() -> None:
    parser = argparse.ArgumentParser(description=meter.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", help="an .rgbt file")
    parser.add_argument("board", choices=BOARDS)
    parser.add_argument("--json", help="also write every figure here")
    given = parser.parse_args()
    file, board = NativeFile.read(given.engine), BOARDS[given.board]
    if file.metadata.built["arch"] != board.arch:
        parser.error(f"The engine is for sm_{file.metadata.built['arch']}, and {given.board} is sm_{board.arch}.")
    rows = measure(file, board)
    print_rows(rows)
    print_totals(rows)
    if given.json:
        write_json(given.json, rows)


main()
