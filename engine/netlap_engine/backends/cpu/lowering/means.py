"""An image's mean from sums that its convolution takes as it stores.

A squeeze-and-excite block then reads the image only once, in the projection that applies its gate.
"""

import math
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.backends.cpu.kernels.base import Kernel
from netlap_engine.backends.cpu.kernels.depthwise import Depthwise
from netlap_engine.backends.cpu.kernels.finish import Sums
from netlap_engine.backends.cpu.kernels.gemm import Gemm
from netlap_engine.backends.cpu.lowering.plan import CpuPlan, Launch
from netlap_engine.backends.cpu.views import View, channels_last
from netlap_engine.rounding import ceil_div


def partial_means(plan: CpuPlan, op: ops.Reduce, image: View) -> View | None:
    """A much smaller image with the same mean, if the launch that makes this one can give that too."""
    rank = len(image.shape)
    is_of_pixels = op.kind == "mean" and rank >= 3 and sorted(op.axes) == [rank - 2, rank - 1]
    if not is_of_pixels or math.prod(image.shape[:-3]) > 1 or image.element.grid:
        return None
    for index, launch in enumerate(plan.launches):
        if (
            launch.arguments[-1] == image
            and not launch.wanted
            and (rows := _rows_of_sums(launch.kernel, image))
        ):
            kernel, pixels = launch.kernel, image.size // image.shape[-3]
            assert isinstance(kernel, Depthwise | Gemm)
            sums = View.fresh((*image.shape[:-2], rows, 1), channels_last(rank))
            views = dict(zip(kernel.arguments, launch.arguments, strict=True), sums=sums)
            kernel = replace(kernel, finish=replace(kernel.finish, sums=Sums(sums.image.row, rows / pixels)))
            plan.launches[index] = Launch(kernel, tuple(views[name] for name in kernel.arguments))
            return sums
    return None


def _rows_of_sums(kernel: Kernel, view: View) -> int | None:
    image = view.image
    if isinstance(kernel, Depthwise) and not kernel.finish.sums and image.width > 1:
        return image.height if kernel.output == image else None
    if type(kernel) is Gemm and not (kernel.finish.sums or kernel.batches) and image.channel == 1:
        is_whole = (kernel.rows, kernel.columns) == (image.height * image.width, image.channels)
        return ceil_div(kernel.rows, kernel.blocking.rows) if is_whole else None
    return None
