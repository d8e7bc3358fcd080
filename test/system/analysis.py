"""What the tests of the Python package and of the HDF5 export share. It makes `import weir` work."""

import json
import sys
import warnings

import h5py

import support
from support import ROOT, SAMPLES, expected_samples, run_node

sys.path.insert(0, str(ROOT / "python"))

import weir  # noqa: E402

VERSION_1 = ROOT / "test" / "data" / "version1.weir"
ENTRIES = expected_samples()


def generated(frames, size=64, sources=2, **driver):
    generate = {"frames": frames, "size": size, "sources": sources}
    return {"type": "readout", "format": "sim", "driver": {"type": "sim", "generate": generate, **driver}}


def replayed(path, description, **driver):
    return {"type": "readout", "format": description, "driver": {"type": "sim", "replay": path, **driver}}


def sample(entry):
    port = {"udp_port": entry["udp_port"]} if "udp_port" in entry else {}
    return replayed(SAMPLES / entry["file"], entry["format"], **port)


def record(folder, board, stage=None, **recorder):
    """Returns the run's directory."""
    devices = {"board": board, **({"stage": stage} if stage else {}),
               "disk": {"type": "recorder", "directory": "data", **recorder}}
    links = [{"from": sender, "to": receiver} for sender, receiver in zip(devices, list(devices)[1:])]
    run_node(folder, {"devices": devices, "links": links}, expect=0)
    return max((folder / "data").glob("run-*"))


def export_raw(folder, *arguments, expect=0):
    """The bytes, and what `weir export` said."""
    result = support.weir("export", *arguments, "--to", "raw", "-o", folder / "exported", expect=expect)
    return (folder / "exported").read_bytes(), result.stderr


def record_images(folder, dtype):
    """Three images of 10 parts, of which image 1 lacks part 9. Returns the run and the images' bytes."""
    parts = {(key, index): bytes(range(16 * key + index, 16 * key + index + 32))
             for key in range(3) for index in range(10) if (key, index) != (1, 9)}
    (folder / "parts").write_bytes(b"".join(bytes(place) + payload for place, payload in parts.items()))
    description = {"byte_order": "little", "header": 2, "length": 34,
                   "fields": {"shot": {"offset": 0, "size": 1}, "row": {"offset": 1, "size": 1}}}
    stage = {"type": "assembler", "key": "shot", "index": "row", "parts": 10, "dtype": dtype,
             "shape": [10, 32 // int(dtype[2:])]}
    images = [b"".join(parts.get((key, index), bytes(32)) for index in range(10)) for key in range(3)]
    return record(folder, replayed(folder / "parts", description), stage), images


def verdict_of(folder, *paths, expect=0):
    """What `weir inspect --json` gives, once its text, the HDF5 export and Python are seen to agree."""
    found = support.weir("inspect", *paths, "--json", expect=expect).json()
    verdict = found["quality"], found["losses"], found["errors"]
    text = support.weir("inspect", *paths, expect=expect).stdout
    assert f"Quality: {found['quality']}\n" in text
    assert all(f"{loss['device']}: {loss['count']:,} {loss['kind']}" in text for loss in found["losses"])
    assert all(line in text for line in found["errors"] + found["absent"])

    support.weir("export", *paths, "--to", "hdf5", "-o", folder / "verdict.h5", expect=expect)
    with h5py.File(folder / "verdict.h5") as file:
        losses, errors, faults = (json.loads(file.attrs[key]) for key in ("losses", "errors", "faults"))
        assert (file.attrs["quality"], losses, errors) == verdict

    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", weir.DamageWarning)
        recording = weir.open(*paths)
    assert set(found["absent"]) <= {str(warning.message) for warning in warned}
    assert (recording.check(), recording.complete) == (faults, found["complete"])
    assert (recording.quality, recording.losses, recording.errors) == verdict
    return found
