"""Time three pretrained models before and after `accelerate(model)`, and in ONNX Runtime, and check that they agree.

The weights come from the Hugging Face hub. The photograph is scikit-image's cat (CC0).
"""

import copy
import io
import itertools
import time
import timeit
import warnings
from collections import OrderedDict
from collections.abc import Callable

import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from skimage import data
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from adjoint_kernels.dropin.nn import accelerate

RESNET, MINILM, GPT2 = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
ROUNDS = 3
TEXT = (
    "A window slides along the readings of a weather station and keeps the highest temperature of each week, "
    "so that a single cold night does not hide a warm spell from anyone who looks at the chart."
)

Inputs = dict[str, Tensor]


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


def resnet() -> tuple[nn.Module, Inputs]:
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
    return model, {"1 image": image.contiguous(), "16 images": image.repeat(16, 1, 1, 1).contiguous()}


class FirstOutput(nn.Module):
    """From tokens to one tensor, so that the model can be exported."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, attention_mask=torch.ones_like(tokens))[0]


def minilm() -> tuple[nn.Module, Inputs]:
    tokens = AutoTokenizer.from_pretrained(MINILM)(TEXT, return_tensors="pt").input_ids
    model = FirstOutput(AutoModel.from_pretrained(MINILM, use_cache=False, use_kernels=False))
    return model, {"1 sentence": tokens, "16 sentences": tokens.repeat(16, 1)}


def distilgpt2() -> tuple[nn.Module, Inputs]:
    tokens = AutoTokenizer.from_pretrained(GPT2)(TEXT, return_tensors="pt").input_ids
    model = FirstOutput(AutoModelForCausalLM.from_pretrained(GPT2, use_cache=False, use_kernels=False))
    return model, {"1 token": tokens[:, :1], "1 sentence": tokens}


def in_onnx_runtime(model: nn.Module, x: Tensor) -> Callable[[Tensor], Tensor]:
    """Exported for the shape of `x`, which gives it the most to optimise."""
    exported, options = io.BytesIO(), onnxruntime.SessionOptions()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), exported, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def milliseconds(models: list[Callable[[Tensor], Tensor]], x: Tensor) -> list[float]:
    """The least time of each, taking turns."""

    def turn(model: Callable[[Tensor], Tensor]) -> float:
        time.sleep(0.1)  # for the last one's threads to stop spinning
        return 1e3 * min(timeit.repeat(lambda: model(x), number=1, repeat=3))

    rounds = [list(map(turn, models)) for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


@torch.no_grad()
def main() -> None:
    print("| Model | Input | PyTorch | Accelerated | Speed-up | ONNX Runtime | Largest difference |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, load in (("ResNet-18", resnet), ("MiniLM-L6", minilm), ("distilgpt2", distilgpt2)):
        model, inputs = load()
        untouched = copy.deepcopy(model.eval())
        for label, x in inputs.items():
            models = [untouched, accelerate(model), in_onnx_runtime(untouched, x)]
            want, *others = (each(x) for each in models)
            ours, theirs = (((got - want).abs().max() / want.abs().max()).item() for got in others)
            if max(ours, theirs) > 1e-5:
                raise SystemExit(f"the results of {name} disagree")
            before, after, exported = milliseconds(models, x)
            figures = f"{before:.1f} ms | {after:.1f} ms | {before / after:.2f}x | {exported:.1f} ms | {ours:.0e}"
            print(f"| {name} | {label} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
