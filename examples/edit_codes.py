"""Edit two photos' codes in the Poincaré ball by hand, and draw them.

python examples/edit_codes.py runs/demo/model FIRST.png SECOND.png
"""

import argparse

import torch
from torchvision.utils import save_image

import hae

COLUMNS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="anything that hae.load opens, with the method geodesic")
    parser.add_argument("photos", nargs=2)
    parser.add_argument("--out", default="edits.png")
    options = parser.parse_args()

    model = hae.load(options.model)
    z = model.embed(options.photos)
    first = z[0].expand(COLUMNS, -1)
    rows = [
        model.perturb(first, radius=6.2, step=8),
        # Nearer to the centre, the same step changes more.
        model.perturb(first, radius=5.0, step=8),
        model.interpolate(z, COLUMNS, radius=6.2),
    ]
    images = model.synthesize(model.decode(torch.cat(rows)))
    save_image(images, options.out, nrow=COLUMNS, normalize=True, value_range=(-1, 1))


if __name__ == "__main__":
    main()
