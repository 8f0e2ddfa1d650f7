import torch
from torchvision.models import resnet18

from hae.methods.analogy.features import FeatureNetwork
from hae.networks.pretrained import fill
from hae.seeding import seeded


def test_the_network_is_the_start_of_torchvisions_resnet():
    with seeded(0):
        whole = resnet18()
        images = torch.randn(2, 3, 40, 56)
    whole(images)  # It moves the running statistics.
    expected = torch.nn.Sequential(*list(whole.eval().children())[:7])
    network = FeatureNetwork()
    fill(network, whole.state_dict(), "resnet18")
    assert list(network.state_dict()) == [key for key in whole.state_dict() if not key.startswith(("layer4", "fc"))]
    torch.testing.assert_close(torch.nn.Sequential(*network.children())(images), expected(images))
