import numpy as np
import pytest
import torch
from torchvision import ops

from echowatch.detectors.insects.instances import KINDS, LAYER, MAPS, find_instances
from echowatch.training.evaluation.scorer import Focus
from echowatch.training.papers.insects.boxes import DeformableConv, StackedPyramid, non_max_suppression, overlaps
from echowatch.training.papers.insects.features import equalised
from echowatch.training.papers.insects.network import HffNet, HffNetConfig, Instances, drawn
from echowatch.training.papers.insects.recipe import HffNetRecipe, MaskRcnnRecipe
from echowatch.training.relevance import relevance


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def weights(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(("modules", "millions"), [(0, 77.160), (1, 87.161), (2, 91.251), (3, 93.533)])
def test_the_weights_are_as_many_as_in_the_ablation_table(modules, millions):
    with torch.device("meta"):
        network = HffNet(HffNetConfig(gc=modules > 0, saspp=modules > 1, dcmf=modules > 2))
    # The paper's count fits a DCMF in the first mask head too, where there is no earlier mask to fuse.
    idle = weights(network.mask_heads.fusions[0]) if network.config.dcmf else 0
    assert round((weights(network) + idle) / 1e6, 3) == millions


def test_mask_r_cnn_has_the_papers_weights_but_for_a_box_correction_of_each_kind():
    with torch.device("meta"):
        network = HffNet(MaskRcnnRecipe())
    assert round((weights(network) + (len(KINDS) - 1) * weights(network.box_heads[0].regress)) / 1e6, 3) == 43.982


def test_mask_r_cnn_trains_all_its_weights_and_gives_the_detectors_maps():
    recipe = MaskRcnnRecipe(backbone="test_resnet", channels=8, zoom=1, proposals=8, instances=4, pretrained=False)
    network, planes, masks = recipe.network(), torch.rand(1, 5, 192, 224), torch.zeros(1, 1, 192, 224, dtype=bool)
    masks[..., 48:60, 56:168] = True
    boxes = torch.tensor([[[0.25, 0.25, 0.75, 0.3125]]])
    recipe.loss(network, planes, boxes, torch.zeros(1, 1, dtype=int), masks).backward()
    assert all(weight.grad is not None for weight in network.hff_net.parameters())
    assert network.eval()(planes)["maps"].shape == (1, len(MAPS), 192, 112)


def test_pooling_from_the_stacked_pyramid_is_roi_align_on_the_level_that_suits_each_box():
    levels = [torch.randn(1, 3, 768 // stride, 896 // stride) for stride in (4, 8, 16, 32)]
    boxes = torch.tensor([[30.0, 40, 330, 60], [100, 200, 300, 340], [400, 300, 700, 600], [40, 50, 850, 720]])
    pooled = StackedPyramid(levels).pool(boxes[None] / torch.tensor([896, 768] * 2), 7)
    for level, (maps, box) in enumerate(zip(levels, boxes, strict=True)):
        expected = ops.roi_align(maps, [box[None]], 7, 1 / 2 ** (level + 2), 2, aligned=True)
        torch.testing.assert_close(pooled[level], expected[0], atol=1e-3, rtol=0)


def test_the_deformable_convolution_is_torchvisions():
    layer, x, offsets = DeformableConv(4), torch.randn(2, 4, 6, 9), 2 * torch.randn(2, 18, 6, 9)
    expected = ops.deform_conv2d(x, offsets, layer.taps.weight.reshape(4, 4, 3, 3), padding=1)
    torch.testing.assert_close(layer(x, offsets), expected)


def test_suppression_keeps_what_the_greedy_method_keeps():
    corners = 0.7 * torch.rand(60, 2)
    boxes = torch.cat([corners, corners + 0.1 + 0.2 * torch.rand(60, 2)], dim=1)
    kept = non_max_suppression(overlaps(boxes[None], boxes[None]) > 0.3)[0].nonzero()[:, 0]
    assert 10 < len(kept) < 50 and kept.tolist() == ops.nms(boxes, -torch.arange(60.0), 0.3).tolist()


def test_equalising_widens_a_narrow_range_and_keeps_its_order():
    grey = torch.linspace(0.1, 0.2, 56).expand(1, 1, 48, 56)
    row = equalised(grey, torch.ones_like(grey))[0, 0, 0]
    assert (row.diff() > 0).all() and row[-1] - row[0] > 0.3


def test_layers_that_touch_reach_the_detector_as_two_and_a_doubtful_one_not_at_all():
    rows = [(40, 50), (50, 60), (100, 110)]
    boxes = torch.tensor([[[0.25, first / 192, 0.75, last / 192] for first, last in rows]])
    scores = torch.tensor([[0.9, 0.8, 0.3]])
    maps = drawn(Instances(boxes, torch.zeros(1, 3, dtype=int), scores, torch.ones(1, 3, 28, 28)), 192, 112)
    found = find_instances(np.stack([maps.get(name, torch.zeros(1, 192, 112))[0] for name in MAPS]))
    assert [(each.kind, len(each.steps), (each.bottoms_m[20], each.tops_m[20])) for each in found] == [
        (LAYER, 56, pytest.approx((4 + 16 * first, 4 + 16 * last), abs=10)) for first, last in rows[:2]
    ]


def test_relevance_reaches_the_cells_through_the_painting():
    reduced = HffNetRecipe(backbone="test_resnet", channels=8, zoom=1, proposals=8, instances=8, pretrained=False)
    planes = np.ones((5, 192, 224), np.float32)
    planes[0] = np.random.default_rng(0).poisson(1, planes[0].shape)
    cells = np.zeros((len(MAPS), 192, 112), bool)
    cells[: len(KINDS)] = True
    shares = relevance(reduced.network(), planes, Focus("maps", cells, "every instance"))
    assert np.isfinite(shares).all() and np.mean(shares != 0) > 0.5
