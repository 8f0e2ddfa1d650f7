"""Which images are scored, and by which networks."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.splits import Role
from hae.errors import require, require_at_least
from hae.metrics.published import DATA_SETS, FIELD_OUTPUTS, DataSetName, PaperDataSet
from hae.metrics.references import ReferencesConfig, reference_rows
from hae.networks.extractors import require_patches
from hae.networks.perceptual import SCORE_SUFFIX, PerceptualName
from hae.networks.pretrained import Pretrained
from hae.seeding import shuffled

Protocol = Literal["standard", "field", "field-lite"]
# It is in the keys of the field's protocols. Raise it when their scores change.
FIELD_VERSION = 2


def table1_settings(name: DataSetName) -> dict[str, Any]:
    """The settings of a `MetricsConfig` that scores one of the paper's data sets."""
    require(name in DATA_SETS, f"table1 must be one of {', '.join(DATA_SETS)}, not {name!r}")
    return {"table1": name, "protocol": "field", "pool": DATA_SETS[name].references}


@dataclass(frozen=True)
class MetricsConfig:
    """How outputs are scored. Class retention is always judged by DINOv2, which no training uses.

    Args:
        frechet: `inception` gives fid_clean, and `dinov2` gives fd_dinov2.
        diversity: `alexnet` and `vgg16` give LPIPS; `resnet18` needs no further download.
        judge_size: Side in pixels at which DINOv2 and the one-shot probe's ResNet-18 see the images, a multiple of 14.
        real_images: The most real images of a class that the standard protocol compares with.
        protocol: `field` is WaveGAN's and LSO's: 128 outputs a class, legacy FID and LPIPS-VGG at 32 px, whatever
            `frechet` and `diversity` say. `field-lite` draws and pairs images as it does, for the networks named here.
            Without `table1`, both take what Flowers has: 30 real images of a class, at up to 128 px.
        pool: References of a class in those two protocols.
        table1: The paper's data set that the data is. The scores then follow `field`, with that data set's
            references, real images and size, and are shown beside the published ones. It changes no training.
    """

    frechet: Literal["dinov2", "inception"] = "inception"
    diversity: PerceptualName = "alexnet"
    judge_size: int = 224
    real_images: int = 1000
    protocol: Protocol = "standard"
    pool: int = 10
    table1: DataSetName | None = None

    def __post_init__(self) -> None:
        require_patches(self.judge_size)
        require_at_least(2, real_images=self.real_images)
        require(1 <= self.pool <= FIELD_OUTPUTS, f"pool must be between 1 and {FIELD_OUTPUTS}, not {self.pool}")
        if self.table1:
            for name, value in table1_settings(self.table1).items():
                require(getattr(self, name) == value, f"{name} must be {value} for Table 1, not {getattr(self, name)}")

    @property
    def field_sizes(self) -> PaperDataSet:
        """The data set whose real count and size the field's protocols take."""
        return DATA_SETS[self.table1 or "flowers"]

    @property
    def most_real(self) -> int:
        """The most real images of a class that outputs are compared with."""
        return self.real_images if self.protocol == "standard" else self.field_sizes.real_images

    def scored_size(self, size: int) -> int:
        """The side at which images of `size` px are scored. None is enlarged."""
        return size if self.protocol == "standard" else min(size, self.field_sizes.size)

    @property
    def feature_network(self) -> Literal["dinov2", "inception"]:
        return "inception" if self.protocol == "field" else self.frechet

    @property
    def distance_network(self) -> PerceptualName:
        return "vgg16" if self.protocol == "field" else self.diversity

    @property
    def networks(self) -> set[Pretrained]:
        return {"dinov2", "resnet18", self.feature_network, self.distance_network}

    @property
    def names(self) -> dict[str, str]:
        """Each score's name, which carries its network. Only Inception's is FID, and only the lpips package's LPIPS."""
        features = {"dinov2": "dinov2", "inception": "legacy" if self.protocol == "field" else "clean"}
        suffix = features[self.feature_network]
        pairs = {"standard": "", "field-lite": "_class", "field": "_field"}[self.protocol]
        return {
            "retention": "retention_dinov2",
            "diversity": f"diversity_{SCORE_SUFFIX[self.distance_network]}{pairs}",
            "frechet": "fd_dinov2" if suffix == "dinov2" else f"fid_{suffix}",
            "one_shot": "one_shot_resnet18",
            "kernel": f"kid_{suffix}",
            "precision": f"precision_{self.feature_network}",
            "recall": f"recall_{self.feature_network}",
        }


FIELD_NAMES = MetricsConfig(protocol="field").names


@dataclass(frozen=True)
class HeldOut:
    """One scored class, as rows of the data set. `outputs` has the number to make from each reference."""

    name: str
    references: Tensor
    outputs: list[int]
    real: Tensor


def held_out(data: Dataset, role: Role, generate: ReferencesConfig, metrics: MetricsConfig, seed: int) -> list[HeldOut]:
    """The scored classes of a role. No real image is anyone's reference."""
    standard = metrics.protocol == "standard"
    classes = []
    for name in data.scored(role):
        references = reference_rows(data, name, generate.references if standard else metrics.pool, seed)
        real = shuffled(data.others(name, references), seed, "real", name)[: metrics.most_real]
        if standard:
            outputs = [generate.outputs] * len(references)
        else:
            outputs = [len(range(first, FIELD_OUTPUTS, len(references))) for first in range(len(references))]
        classes.append(HeldOut(name, references, outputs, real))
    return classes


def sizes(classes: list[HeldOut]) -> dict[str, int]:
    return {
        "classes": len(classes),
        "references": sum(len(held_out.references) for held_out in classes),
        "real_images": sum(len(held_out.real) for held_out in classes),
    }
