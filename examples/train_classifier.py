"""Train a timm classifier on class folders, with HAE's transform before TrivialAugmentWide.

python examples/train_classifier.py FOLDER --model runs/photos/model
"""

import argparse

import timm
import torch
from torch.utils.data import DataLoader, WeightedRandomSampler
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import hae


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="with one folder for each class")
    parser.add_argument("--model", default="builtin", help="anything that hae.load opens")
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--out", default="classifier.pt")
    options = parser.parse_args()

    transform = v2.Compose(
        [
            v2.Resize((options.size, options.size)),
            hae.load(options.model).transform(p=0.5),
            v2.TrivialAugmentWide(),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    data = ImageFolder(options.folder, transform)
    labels = torch.tensor(data.targets)
    balanced = WeightedRandomSampler((1 / labels.bincount()[labels]).tolist(), len(data))
    loader = DataLoader(data, batch_size=32, sampler=balanced, num_workers=2, drop_last=len(data) > 32)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = timm.create_model(options.backbone, pretrained=True, num_classes=len(data.classes)).to(device)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3)
    for epoch in range(1, options.epochs + 1):
        losses = []
        for images, targets in loader:
            loss = torch.nn.functional.cross_entropy(network(images.to(device)), targets.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")
    torch.save(network.state_dict(), options.out)


if __name__ == "__main__":
    main()
