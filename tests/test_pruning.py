import copy

import torch
from dotcount.detector.pruning import prune
from dotcount.learning.backbones import make_backbone


def resnet():
    return make_backbone("resnet18.tv_in1k", [4, 8], pretrained=False)[0]


def test_pruning_nothing_only_reorders_the_channels():
    whole, crops = resnet(), torch.randn(8, 3, 64, 64)
    prune(pruned := copy.deepcopy(whole), (64, 128), crops)
    before, after = (network(crops)[1].mean((0, 2, 3)).sort().values for network in (whole, pruned))
    assert torch.allclose(before, after, atol=0.02)


def test_the_kept_channels_stand_in_for_the_dropped_ones():
    whole, crops = resnet(), torch.randn(8, 3, 64, 64)
    with torch.no_grad():
        whole.conv1.weight[1::2] = whole.conv1.weight[::2]  # half of the first layer repeats the other half
    prune(pruned := copy.deepcopy(whole), (32, 64), crops)
    assert len(pruned.conv1.weight.unique(dim=0)) == 32
    assert [features.shape[1] for features in pruned(crops)] == [32, 64]


def test_a_network_pruned_without_crops_takes_the_weights_of_one_pruned_with():
    trained, empty, crops = resnet(), resnet(), torch.randn(4, 3, 32, 32)
    prune(trained, (16, 24), crops)
    prune(empty, (16, 24))
    empty.load_state_dict(trained.state_dict())
    assert torch.equal(empty.eval()(crops)[1], trained.eval()(crops)[1])
