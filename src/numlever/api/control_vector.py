"""Writes a lever or a repair as a GGUF control vector, which llama.cpp adds at every token."""

import tempfile
from pathlib import Path

import numpy as np

from numlever.errors import NumleverError
from numlever.experiments.repair.repair import Repair, method_named
from numlever.methods.lever import Lever
from numlever.runs import write_atomically


def as_lever(repair: Repair) -> Lever:
    """Returns a repair that adds the same vectors at every token as a lever, and refuses any other."""
    if reason := method_named(repair.method).not_fixed:
        raise NumleverError(
            f"GGUF cannot express the {repair.method} repair: {reason}. "
            "Export the one from `numlever repair --method constant`."
        )
    return Lever(repair.method, repair.layers, "all", repair.arrays["shift"], repair.model, repair.prompt)


def write_control_vector(lever: Lever, path: Path) -> None:
    """Writes the file, or refuses a lever that llama.cpp would not apply as it was scored."""
    lever.require_model()
    if lever.heads:
        raise NumleverError("This lever acts on attention heads, and llama.cpp adds only to a block's output.")
    if lever.at != "all":
        written = ".writing(...)" if lever.vectors.ndim == 3 else ""
        raise NumleverError(
            f"The lever {lever.name} acts at {lever.at!r}, but llama.cpp adds a control vector at every token, where "
            f"this one was never scored. Score it there with numlever.steer(direction=lever{written}.at_every_token()) "
            "and export the lever that this saves, or export the repair from `numlever repair --method constant`."
        )
    layers = [edit.site.layer for edit in lever.edits]
    if 0 in layers:
        raise NumleverError("llama.cpp takes no control vector for layer 0. Run again with --layers from 1 up.")
    try:
        import gguf
    except ImportError:
        raise NumleverError("Exporting needs the gguf package. Run: pip install gguf") from None
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder) / "vector.gguf", "controlvector")
        writer.add_string("controlvector.model_hint", lever.model["model_type"])
        writer.add_int32("controlvector.layer_count", lever.model["layers"] - 1)
        for layer, vector in zip(layers, lever.vectors, strict=True):
            writer.add_tensor(f"direction.{layer}", vector.astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        write_atomically(path, (Path(folder) / "vector.gguf").read_bytes())
