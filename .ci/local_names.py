"""Fails if a source's local name could change the meaning of its neighbours: local_names.py FILE...

The sources of a folder are compiled as one unit, so each sees the anonymous namespaces of the others. The
compiler refuses a second definition, but a local function or constant that hides or overloads another one
passes silently.
"""

import re
import sys
from pathlib import Path

LOCAL = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.M | re.S)
# Only what stands at namespace scope starts in the first column.
DECLARATION = re.compile(r"^(?!class|struct|using)[\w\[][^(=\n]*[ *&](\w+)(?:\(| =)", re.M)


def declared(text: str) -> set[str]:
    return set(DECLARATION.findall(text))


def main(paths: list[str]) -> int:
    texts = {Path(path): re.sub(r"//(?! namespace$).*", "", Path(path).read_text(), flags=re.M)
             for path in paths}
    local = {path: declared("\n".join(LOCAL.findall(text))) for path, text in texts.items()}
    shared = set[str]().union(*(declared(text) for path, text in texts.items() if path.suffix == ".h"))
    clashes = [f"{path}: rename the local '{name}', which {other} could take for its own"
               for path, names in local.items() for other, text in texts.items()
               if other != path and other.parent == path.parent and other.suffix == ".cpp"
               for name in names & (shared | local[other]) if re.search(rf"(?<![\w.:>]){name}\b", text)]
    print(*clashes, sep="\n", end="\n" * bool(clashes))
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
