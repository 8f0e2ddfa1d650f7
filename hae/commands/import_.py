"""Make a model folder of a StyleGAN2, pSp or HAE checkpoint, or of a stage of a run. No code in the file is run."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hae.commands.source import DATA_HELP, source_flags, source_settings
from hae.errors import require
from hae.iterables import batched
from hae.progress import progress

if TYPE_CHECKING:
    from torch import Tensor

    from hae.model import Model

BATCH = 32


def flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "checkpoint",
        type=Path,
        help="a .pt file of rosinality's StyleGAN2, pSp or HAE; a .pkl of NVIDIA's ADA; "
        "or a checkpoint or the out/ folder of stylegan2, psp or hae, in a run's store",
    )
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="the model folder to make")
    command.add_argument(
        "--data", type=Path, metavar="SOURCE", help=f"the seen classes, which an HAE needs to generate: {DATA_HELP}"
    )
    source_flags(command)


def _seen_codes(model: "Model", options: argparse.Namespace) -> "Tensor":
    """The codes of a sample of images, from the classes that the data itself does not hold out."""
    import torch

    from hae.data.source_config import SourceConfig
    from hae.data.sources import open_source
    from hae.methods.geodesic.training.autoencoder import partner_items
    from hae.text import printable

    with open_source(options.data, SourceConfig(**source_settings(options))) as listing:
        seen = [(name, record) for name, record in listing.records.items() if record.label not in listing.held]
        places = sorted(partner_items(len(seen), 0).tolist())
        listing.records = dict(seen[place] for place in places)
        images = listing.each(partial(listing.image, size=model.resolution, fit=model.fit))
        shown = progress(images, "embedding", len(listing.records))
        codes = torch.cat([model.embed([image for _, image in part]) for part in batched(shown, BATCH)])
    for note in [*listing.notes, *listing.skipped.values()]:
        print(f"warning: {printable(note)}", file=sys.stderr)
    return codes


def run(options: argparse.Namespace) -> None:
    from hae.compute import Compute
    from hae.importing import model_parts
    from hae.methods.geodesic.importing import read_checkpoint
    from hae.model import Model
    from hae.saving.folder import write_model

    out = options.out.resolve()
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out} exists: choose another --out")
    imported = read_checkpoint(options.checkpoint)
    config, weights = model_parts(imported)
    if options.data:
        require(imported.autoencoder, f"--data is for an HAE's seen codes, and {options.checkpoint} has no autoencoder")
        model = Model(config, weights, Compute.choose("auto").device)
        weights["geodesic"]["seen_codes"] = _seen_codes(model, options)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:  # So that a failure leaves no half of a model.
        write_model(config, weights, Path(scratch, "model"))
        Path(scratch, "model").replace(out)
    print(f"wrote {options.out}: {', '.join(imported.networks)}, for images of {imported.resolution} px")
    if not options.data and imported.seen_codes is None:
        again = "import it with --data SEEN_CLASSES, or " if imported.autoencoder else ""
        print(f"It cannot generate yet: {again}pass it to `python -m pipeline.run all --from`.")
