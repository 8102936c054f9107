"""The papers' rows of the table of recipes."""

from echowatch.training.entry import Entry


def _entry(stream: str, recipe: str, summary: str) -> Entry:
    return Entry(stream, f"{__package__}.{stream.replace('-', '_')}.recipe:{recipe}", summary)


PAPER_RECIPES = {
    "spread-f-resnet50": _entry("spread-f", "ResNet50Transfer", "the paper's best: a head on a frozen ResNet-50"),
    "spread-f-vgg16": _entry("spread-f", "Vgg16Transfer", "the paper's head on a frozen VGG16"),
    "spread-f-inception": _entry("spread-f", "InceptionTransfer", "the paper's head on a frozen InceptionV3"),
    "pmse-unet": _entry("pmse", "PmseUNet", "the paper's UNet (32), with Dice loss and no augmentation"),
    "pmse-unet++": _entry("pmse", "PmseBest", "the paper's best: UNet++ (64), Dice and BCE, all useful augmentation"),
    "land-cover-unet": _entry("land-cover", "LandCoverUNet", "the paper's U-Net"),
    "land-cover-pspnet": _entry("land-cover", "LandCoverPspNet", "the paper's PSPNet"),
    "land-cover-hrnet": _entry("land-cover", "LandCoverHrNet", "the paper's best: HRNet"),
    "insects-hff-net": _entry("insects", "HffNetRecipe", "the paper's HFF-Net; GC, SASPP and DCMF can be switched off"),
}
