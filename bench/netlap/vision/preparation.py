"""From a picture to a network's input, and from places in that input back to the picture."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netlap.shapes import format_shape
from netlap_engine import UsageError

Array = NDArray[np.float32]

FITS = ("stretch", "letterbox", "crop")
_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_SCALE = (1 / 58.395, 1 / 57.12, 1 / 57.375)


@dataclass(frozen=True)
class Preprocessing:
    """The input is (pixel - mean) * scale, for pixels in 0..255 and channels in the network's order."""

    fit: str
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1 / 255,)
    bgr: bool = False
    sampling: str = "centres"  # bilinear between "centres" or "corners", or "smooth", which averages
    border: float = 127.5
    crop_share: float = 1.0  # of the largest centred piece that has the input's proportions

    def describe(self) -> str:
        mean = ",".join(f"{value:g}" for value in self.mean)
        scale = ",".join(f"1/{1 / value:g}" if 0 < value < 1 else f"{value:g}" for value in self.scale)
        return f"--fit {self.fit} --mean {mean} --scale {scale}{' --bgr' * self.bgr}"


def usual(
    metadata: Mapping[str, object], task: str, decoder: str | None = None, dtype: str = "float32"
) -> Preprocessing:
    """What the program that such a model comes from does, as far as the file tells."""
    if "letterbox" in metadata:  # from Darknet
        otherwise = "crop" if task == "classify" else "stretch"
        return Preprocessing("letterbox" if metadata["letterbox"] else otherwise, sampling="corners")
    if metadata["format"] == "tflite":  # from -1 to 1, or a byte's whole range
        mean, scale = {"uint8": (0.0, 1.0), "int8": (128.0, 1.0)}.get(dtype, (127.5, 1 / 127.5))
        if decoder and dtype == "float32":
            return Preprocessing("letterbox", border=114)
        return Preprocessing(
            "crop" if task == "classify" else "stretch", (mean,), (scale,), sampling="smooth"
        )
    if task == "classify":
        return Preprocessing("crop", _IMAGENET_MEAN, _IMAGENET_SCALE, sampling="smooth", crop_share=0.875)
    return Preprocessing("letterbox", border=114) if decoder else Preprocessing("stretch")


def adjusted(
    usual: Preprocessing, fit: str | None, mean: str | None, scale: str | None, bgr: bool
) -> Preprocessing:
    """With the user's flags. A mean without a scale, or the reverse, leaves the other step out."""
    if fit is not None and fit not in FITS:
        raise UsageError(f"unknown --fit {fit!r}; choose from {', '.join(FITS)}")
    result = replace(usual, fit=fit or usual.fit, bgr=bgr)
    if mean is not None or scale is not None:
        means, scales = "0" if mean is None else mean, "1" if scale is None else scale
        return replace(result, mean=_numbers(means, "--mean"), scale=_numbers(scales, "--scale"))
    return replace(result, mean=usual.mean[::-1], scale=usual.scale[::-1]) if bgr else result


def _numbers(text: str, flag: str) -> tuple[float, ...]:
    try:
        fractions = [part.partition("/") for part in text.split(",")]
        values = tuple(float(top) / float(bottom if slash else 1) for top, slash, bottom in fractions)
    except (ValueError, ZeroDivisionError):
        values = ()
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise UsageError(f"bad {flag} {text!r}; write one number or three, such as 1/255 or 104,117,123")
    return values


@dataclass(frozen=True)
class Prepared:
    tensor: Array
    origin: tuple[float, float]  # where in the picture the input's top left corner lies, as x and y
    extent: tuple[float, float]  # how many of the picture's pixels the input's width and height span

    def in_picture(self, corners: Array) -> NDArray[np.float64]:
        """Rows of left, top, right and bottom, from fractions of the input to the picture's pixels."""
        return np.asarray(corners * np.tile(self.extent, 2) + np.tile(self.origin, 2), np.float64)


def prepare(picture: Image.Image, shape: tuple[int, ...], how: Preprocessing) -> Prepared:
    if len(shape) < 3 or math.prod(shape[:-3]) > 1 or not {shape[-3], shape[-1]} & {1, 3}:
        raise UsageError(f"the network's input is {format_shape(shape)}, which is not one picture")
    channels_last = shape[-3] not in (1, 3)
    channels, height, width = (shape[-1], *shape[-3:-1]) if channels_last else shape[-3:]
    if max(len(how.mean), len(how.scale)) > channels:
        raise UsageError("the network takes a grey picture, so give --mean and --scale one number each")
    picture = picture.convert("L") if channels == 1 else picture

    ratios = width / picture.width, height / picture.height
    if how.fit != "stretch":
        ratios = (min(ratios) if how.fit == "letterbox" else max(ratios) / how.crop_share,) * 2
    size = [max(int(side * ratio + 1e-6), 1) for side, ratio in zip(picture.size, ratios, strict=True)]
    left, top = (int((wanted - side) / 2) for wanted, side in zip((width, height), size, strict=True))
    # At `size`, with its corner at `left` and `top`, the picture has these columns and rows within the input.
    columns = range(max(-left, 0), min(width - left, size[0]))
    rows = range(max(-top, 0), min(height - top, size[1]))
    pixels = np.full((height, width, channels), how.border, np.float32)
    shown = pixels[top + rows.start : top + rows.stop, left + columns.start : left + columns.stop]
    shown[...] = _resized(picture, size, columns, rows, how.sampling)

    pixels = (pixels[..., :: -1 if how.bgr else 1] - how.mean) * how.scale
    tensor = np.ascontiguousarray(pixels if channels_last else pixels.transpose(2, 0, 1), np.float32)
    across, down = picture.width / size[0], picture.height / size[1]
    return Prepared(tensor.reshape(shape), (-left * across, -top * down), (width * across, height * down))


def _resized(picture: Image.Image, size: list[int], columns: range, rows: range, sampling: str) -> Array:
    """Those columns and rows of the picture at `size`, as height x width x channels."""
    across, down = picture.width / size[0], picture.height / size[1]
    if sampling == "smooth":
        right, bottom = min(columns.stop * across, picture.width), min(rows.stop * down, picture.height)
        piece = (columns.start * across, rows.start * down, right, bottom)
        small = picture.resize((len(columns), len(rows)), Image.Resampling.BILINEAR, piece)
        return np.atleast_3d(np.asarray(small, np.float32))
    pixels = np.atleast_3d(np.asarray(picture))
    for wanted, new in ((rows, size[1]), (columns, size[0])):  # Pillow cannot shrink without averaging
        old, index = len(pixels), np.array(wanted)
        if sampling == "corners":
            places = index * (old - 1) / max(new - 1, 1)
        else:
            places = np.clip((index + 0.5) * old / new - 0.5, 0, old - 1)
        before, after = pixels[np.floor(places).astype(int)], pixels[np.ceil(places).astype(int)]
        share = (places % 1).astype(np.float32)[:, None, None]
        pixels = ((1 - share) * before + share * after).swapaxes(0, 1)  # the columns' turn, and then back
    return pixels
