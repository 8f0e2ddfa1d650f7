import pytest

from pipeline.cluster.resources import ClusterConfig, Node, affordable, cpus_each, room

NODES = [Node("head", "", 2, 0), Node("a", "", 8, 2), Node("b", "", 4, 2)]


def test_gpu_workers_fit_only_beside_gpus_and_share_the_smallest_nodes_cpus():
    assert (room(NODES, 1, gpus=1), room(NODES, 4, gpus=1), room(NODES, 4, gpus=0)) == (4, 3, 3)
    assert [cpus_each(NODES, workers, gpus=1) for workers in (1, 3, 4)] == [8, 4, 2]


@pytest.mark.parametrize(
    ("asked", "free", "share"),
    [
        ({}, {"CPU": 16, "GPU": 4}, (4, 2)),
        ({}, {"CPU": 16, "GPU": 3.5}, (3, 2)),
        ({}, {"CPU": 5, "GPU": 4}, (4, 1)),
        ({}, {"CPU": 16}, None),
        ({"workers": 4}, {"CPU": 16, "GPU": 3}, None),
        ({"cpus_per_worker": 2}, {"CPU": 5, "GPU": 4}, (2, 2)),
    ],
)
def test_on_a_shared_cluster_only_what_the_user_left_open_is_lowered(asked, free, share):
    assert affordable(ClusterConfig(**asked), 4, 2, True, free) == share
