"""Fails if two headers define types of one name: names.py HEADER...

All layers share one namespace. The compiler sees such a clash only where both headers are included, and the
linker silently mixes up the two types' inline code.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

DEFINITION = re.compile(r"^(?:struct|class|enum class) (?:alignas\(\w+\) )?(\w+)(?: final)? [{:]", re.M)


def main(paths: list[str]) -> int:
    homes: dict[str, list[str]] = defaultdict(list)
    # The installed headers have a namespace of their own.
    for path in (path for path in paths if not path.startswith("include/")):
        for name in DEFINITION.findall(Path(path).read_text()):
            homes[name].append(path)
    clashes = {name: found for name, found in homes.items() if len(found) > 1}
    for name, found in clashes.items():
        print(f"{name} is defined in {' and '.join(found)}")
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
