"""Check `netlap classify` on timm's pretrained resnet18, exported to ONNX, against PyTorch's top five.

    python scripts/check_classify.py PICTURE

Needs netlap, torch, torchvision, timm and onnxscript; timm downloads the weights from Hugging Face.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision import transforms

MODEL = "resnet18.a1_in1k"
PRINTED_PRECISION = 1e-4  # of the probabilities in netlap's table

Ranking = dict[int, float]


def netlap_top_five(*arguments: object) -> Ranking:
    command = [sys.executable, "-m", "netlap", "classify"]
    table = subprocess.run([*command, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True)
    return {int(row[0]): float(row[1]) for row in map(str.split, table.stdout.splitlines()[1:])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture", type=Path)
    picture = parser.parse_args().picture
    model = timm.create_model(MODEL, pretrained=True).eval()
    crop = transforms.CenterCrop(224)(transforms.Resize(256)(Image.open(picture).convert("RGB")))
    normalise = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    x = normalise(transforms.ToTensor()(crop))[None]
    with torch.no_grad():
        shares, classes = model(x)[0].softmax(0).topk(5)
    expected: Ranking = dict(zip(classes.tolist(), shares.tolist(), strict=True))

    with tempfile.TemporaryDirectory() as folder:
        exported, cropped = Path(folder, "resnet18.onnx"), Path(folder, "crop.png")
        torch.onnx.export(model, (x,), exported, verbose=False)
        crop.save(cropped)
        own_crop = netlap_top_five(exported, picture)
        same_pixels = netlap_top_five(exported, cropped, "--fit", "stretch")
    rankings = {"PyTorch": expected, "netlap, same pixels": same_pixels, "netlap, its own crop": own_crop}
    for label, ranking in rankings.items():
        print(f"{label:<22}" + "  ".join(f"{kind:>3} {share:.4f}" for kind, share in ranking.items()))
    agree = list(same_pixels) == list(expected) and own_crop.keys() == expected.keys()
    agree = agree and all(abs(same_pixels[kind] - expected[kind]) <= PRINTED_PRECISION for kind in expected)
    print("they agree" if agree else "they DIFFER")
    sys.exit(not agree)


if __name__ == "__main__":
    main()
