"""Time two pretrained models before and after `accelerate(model)`, and check that their outputs agree.

The weights come from the Hugging Face hub. The photograph is scikit-image's cat (CC0).
"""

import copy
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from skimage import data
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from adjoint_kernels.dropin.nn import accelerate

RESNET, MINILM = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
TEXT = (
    "A window slides along the readings of a weather station and keeps the highest temperature of each week, "
    "so that a single cold night does not hide a warm spell from anyone who looks at the chart."
)

Run = Callable[[nn.Module, int], Tensor]  # a model and a batch size


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        halving = nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)
        self.downsample = nn.Sequential(*halving) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


def resnet() -> tuple[nn.Module, Run]:
    """The layers of timm's model, under the names that its checkpoint has."""
    stem = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "act1": nn.ReLU(inplace=True)}
    layers = OrderedDict(stem, maxpool=nn.MaxPool2d(3, 2, 1))
    for number, (before, after) in enumerate(itertools.pairwise((64, 64, 128, 256, 512)), 1):
        layers[f"layer{number}"] = nn.Sequential(Block(before, after), Block(after, after))
    layers.update(global_pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    model = nn.Sequential(layers)
    model.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    pixels = torch.from_numpy(data.chelsea()).permute(2, 0, 1)[None] / 255
    image = (nn.functional.interpolate(pixels, (224, 224), mode="bicubic", antialias=True) - 0.45) / 0.225
    return model, lambda model, batch: model(image.contiguous().repeat(batch, 1, 1, 1))


def minilm() -> tuple[nn.Module, Run]:
    tokens = AutoTokenizer.from_pretrained(MINILM)(TEXT, return_tensors="pt").input_ids
    model = AutoModel.from_pretrained(MINILM, use_kernels=False)
    return model, lambda model, batch: model(tokens.repeat(batch, 1)).last_hidden_state


def milliseconds(run: Run, models: list[nn.Module], batch: int) -> list[float]:
    """The least time of each, taking turns."""
    least, end = [float("inf")] * len(models), time.perf_counter() + 3
    for turn in itertools.count():
        if turn >= 3 and time.perf_counter() > end:
            break
        for place, model in enumerate(models):
            start = time.perf_counter()
            run(model, batch)
            least[place] = min(least[place], 1e3 * (time.perf_counter() - start))
    return least


@torch.inference_mode()
def main() -> None:
    print("| Model | Batch | Precision | Untouched | Accelerated | Speed-up | Largest difference |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for name, load in (("ResNet-18", resnet), ("MiniLM-L6", minilm)):
        model, run = load()
        models = [copy.deepcopy(model.eval()), accelerate(model)]
        for autocast, batch in itertools.product((False, True), (1, 16)):
            with torch.autocast("cpu", enabled=autocast):
                want, got = (run(each, batch).float() for each in models)
                before, after = milliseconds(run, models, batch)
            difference = ((got - want).abs().max() / want.abs().max()).item()
            figures = f"{before:.1f} ms | {after:.1f} ms | {before / after:.2f}x | {difference:.0e}"
            print(f"| {name} | {batch} | {'autocast' if autocast else 'float32'} | {figures} |", flush=True)
            if difference > (2e-2 if autocast else 1e-5):
                raise SystemExit("the two models disagree")


if __name__ == "__main__":
    main()
