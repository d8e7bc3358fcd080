"""Writes a table of a recording, a capture or a raw file as a ROOT or a Parquet file.

Examples:
  python3 -m weir data/run-000001 --table hits -o hits.root
  python3 -m weir beam.pcapng --format srs --udp-port 6006 -o hits.parquet

The exit status is 1 if the input is damaged. The file then has all the rows that could be read.
"""

import argparse
import os
import sys
import warnings
from typing import Any

from . import DamageWarning, Error, table_pieces
from ._file import SUFFIXES

KINDS = {".root": "root", ".parquet": "parquet", ".pq": "parquet"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m weir", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="recordings, or a capture or a raw file")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    parser.add_argument("--to", choices=["root", "parquet"], help="by default, what the file's name ends in")
    parser.add_argument("--table", metavar="NAME", help="by default `hits`, or the only table")
    parser.add_argument("--columns", metavar="A,B", type=lambda text: text.split(","), help="by default all")
    parser.add_argument("--format", help="for a capture or a raw file: a preset, a YAML file or YAML text")
    parser.add_argument("--udp-port", metavar="PORT", type=int, help="which datagrams of a capture to take")
    parser.add_argument("--device", metavar="NAME", help="which readout or stage, if several have the table")
    parser.add_argument("--run", metavar="NUMBER", type=int, help="which run, if there are several")
    parser.add_argument("--node", metavar="NAME", help="which node, if there are several")
    arguments = parser.parse_args()
    arguments.to = arguments.to or KINDS.get(os.path.splitext(arguments.output)[1].lower())
    if not arguments.to:
        parser.error(f"{arguments.output} ends in neither .root nor .parquet; say which with --to")
    if os.path.exists(arguments.output):
        inputs = [path for path in [*arguments.paths, arguments.format or ""] if os.path.exists(path)]
        is_input = any(os.path.samefile(path, arguments.output) for path in inputs)
        if is_input or arguments.output.endswith(SUFFIXES):
            parser.error(f"the output would overwrite {arguments.output}, which is an input or a recording")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    faults: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if str(message) not in faults:
            print(f"warning: {message}", file=sys.stderr)
        if category is DamageWarning:
            faults.add(str(message))

    warnings.simplefilter("always", DamageWarning)
    warnings.showwarning = show
    try:
        pieces = table_pieces(arguments.paths, arguments.table, columns=arguments.columns,
                              format=arguments.format, udp_port=arguments.udp_port, device=arguments.device,
                              run=arguments.run, node=arguments.node)
        rows = (pieces.to_root if arguments.to == "root" else pieces.to_parquet)(arguments.output)
    except (Error, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    print(f"{arguments.output}: {rows:,} rows")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
