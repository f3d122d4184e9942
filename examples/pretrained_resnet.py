"""Put this library's pools and fully-connected layer into a pretrained ResNet-18, and classify a photograph.

The weights are timm's `resnet18.a1_in1k`, from the Hugging Face hub. The photograph is scikit-image's cat (CC0).
"""

import json
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from skimage import data
from torch import Tensor
from torch.nn import functional

import adjoint_kernels as K

Layers = dict[str, Callable[[Tensor], Tensor]]
MODEL = "timm/resnet18.a1_in1k"


def read_config(model: str) -> dict:
    return json.loads(Path(hf_hub_download(model, "config.json")).read_text())


def photograph() -> Tensor:
    """The central square, at the size and scale that the network was trained on."""
    config, pixels = read_config(MODEL)["pretrained_cfg"], torch.from_numpy(data.chelsea()).permute(2, 0, 1) / 255
    margin = (pixels.shape[2] - pixels.shape[1]) // 2
    square = pixels[None, :, :, margin : margin + pixels.shape[1]]
    square = functional.interpolate(square, config["input_size"][1:], mode="bicubic", antialias=True)
    mean, deviation = (torch.tensor(config[name])[:, None, None] for name in ("mean", "std"))
    return (square - mean) / deviation


def resnet18(weights: dict[str, Tensor], layers: Layers, image: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """The logits, and what went into each of `layers`."""
    inputs = {}

    def layer(name: str, x: Tensor) -> Tensor:
        inputs[name] = x
        return layers[name](x)

    def convolve(x: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
        kernel = weights[f"{convolution}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    x = layer("max pool", convolve(image, "conv1", "bn1", 2).relu())
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu()
        x = (convolve(x, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return layer("fully connected", layer("global average", x).flatten(1)), inputs


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=20, repeat=10)) / 20 * 1e6


@torch.inference_mode()
def main() -> None:
    mapped = load_file(hf_hub_download(MODEL, "model.safetensors"))
    weights = {name: tensor.clone() for name, tensor in mapped.items()}  # in the file they are unaligned
    labels = read_config("microsoft/resnet-50")["id2label"]  # the same thousand classes, with their names
    theirs: Layers = {
        "max pool": lambda x: functional.max_pool2d(x, 3, 2, 1),
        "global average": lambda x: functional.adaptive_avg_pool2d(x, 1),
        "fully connected": lambda x: functional.linear(x, weights["fc.weight"], weights["fc.bias"]),
    }
    ours: Layers = {
        "max pool": lambda x: K.max_pool(x, 3, 2, 1),
        "global average": lambda x: K.adaptive_avg_pool(x, 1),
        "fully connected": lambda x: K.fully_connected(x, weights["fc.weight"], weights["fc.bias"]),
    }
    for layout in (torch.contiguous_format, torch.channels_last):
        image = photograph().contiguous(memory_format=layout)
        (want, inputs), (got, _) = resnet18(weights, theirs, image), resnet18(weights, ours, image)
        top, difference = got[0].topk(5).indices.tolist(), (got - want).abs().max().item()
        print(f"{layout}: {', '.join(labels[str(label)].partition(',')[0] for label in top)}")
        print(f"  logits differ from PyTorch's by at most {difference:.1e}")
        if top != want[0].topk(5).indices.tolist() or difference > 1e-4:
            raise SystemExit("the two networks disagree")
        for name, x in inputs.items():
            before, after = (microseconds(partial(layers[name], x)) for layers in (theirs, ours))
            print(f"  {name:16} PyTorch {before:7.1f} µs, adjoint-kernels {after:7.1f} µs")


if __name__ == "__main__":
    main()
