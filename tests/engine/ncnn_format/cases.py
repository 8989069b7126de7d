"""A small param for each rule of each layer: its inputs' shapes, then its type and parameters."""

import struct

from netlap_engine.formats.ncnn.param import parse
from netlap_engine.formats.ncnn.type_indices import BUILT_IN

IMAGE, MATRIX, VECTOR, VOLUME = (6, 7, 9), (8, 12), (12,), (4, 3, 5, 6)
ANCHORS = "10.0,14.0,23.0,27.0,37.0,58.0,81.0,82.0"
HEADS = [(16, 3, 4), (16, 6, 8)]

CASES = [
    *(
        ([IMAGE], f"Convolution 0=4 1=3 5=1 6=216 {rest}")
        for rest in (
            "3=2 4=1 9=1",
            "4=1 15=0 14=2 16=3 9=2 -23310=1,0.1",
            "3=2 13=3 4=-233 9=3 10=-0.5,0.25",
            "3=3 13=4 4=-234 9=4",
            "2=2 12=1 4=-233 9=5",
            "4=2 18=0.5 9=6 -23310=2,0.1667,0.5",
        )
    ),
    ([IMAGE], "Convolution 0=5 1=1 11=3 6=90"),
    ([VECTOR], "Convolution 0=5 1=1 5=1 6=60 9=1"),
    ([(12, 1, 1)], "Convolution 0=5 1=1 5=1 6=60 9=1"),
    ([IMAGE], "ConvolutionDepthWise 0=6 1=3 3=2 4=1 5=1 6=54 7=6"),
    ([IMAGE], "ConvolutionDepthWise 0=4 1=3 6=108 7=2"),
    ([IMAGE], "Deconvolution 0=4 1=2 3=2 5=1 6=96 9=1"),
    ([IMAGE], "Deconvolution 0=4 1=3 11=2 2=2 3=2 13=3 4=1 15=0 14=0 16=1 18=1 19=0 5=1 6=144"),
    ([IMAGE], "Deconvolution 0=4 1=3 3=2 4=-233 20=18 21=14 6=216"),
    ([IMAGE], "Deconvolution 0=4 1=3 3=2 4=-234 20=18 21=14 6=216"),
    ([IMAGE], "DeconvolutionDepthWise 0=6 1=4 3=2 4=1 6=96 7=6"),
    ([IMAGE], "DeconvolutionDepthWise 0=4 1=3 3=2 5=1 6=108 7=2"),
    *(
        ([IMAGE], f"Pooling 0={kind} 1=4 11=3 2=3 12=3 5={mode} 6={counted} {pads}")
        for kind, counted in ((0, 0), (1, 0), (1, 1))
        for mode, pads in ((0, ""), (0, "3=1 14=0 13=1 15=1"), (1, "3=1 14=2"), (2, ""), (3, ""))
    ),
    *(([IMAGE], f"Pooling 0={kind} 4=1") for kind in (0, 1)),
    *(([IMAGE], f"Pooling 0=1 7=1 {size}") for size in ("8=1", "8=3 18=7")),
    *(
        ([IMAGE], f"Interp 0={kind} {size}")
        for kind in (1, 2)
        for size in ("1=2.0 2=3.0", "1=0.5 2=0.5", "1=1.5 2=1.7", "3=10 4=4", "3=14 4=18", "3=11 4=13 6=1")
    ),
    ([IMAGE, (1, 10, 5)], "Interp 0=2 5=1"),
    ([IMAGE], "InnerProduct 0=5 1=1 2=1890 9=4"),
    ([MATRIX], "InnerProduct 0=5 1=1 2=60 9=1"),
    ([MATRIX], "InnerProduct 0=5 2=480"),
    ([(1, 12)], "InnerProduct 0=5 2=60"),
    ([MATRIX], "Gemm 3=1 5=1 6=1 8=5 9=12 10=4"),
    ([MATRIX], "Gemm 0=0.5 1=2.0 5=1 6=1 7=8 8=5 9=12 10=3"),
    ([MATRIX], "Gemm 5=1 6=1 8=5 9=12 10=-1 14=1"),
    ([MATRIX], "Gemm 2=1 4=1 6=1 7=5 8=12 9=8 10=1 11=1"),
    ([(8, 1, 12)], "Gemm 3=1 5=1 6=1 8=5 9=12 10=0"),
    ([MATRIX, (5, 12), (5,)], "Gemm 3=1"),
    ([MATRIX, (12, 5), (8,)], "Gemm"),
    ([MATRIX, (12, 8), (8,)], "Gemm"),
    *(
        (shapes, "MatMul")
        for shapes in ([MATRIX, (12, 5)], [MATRIX, VECTOR], [(8,), MATRIX], [VECTOR, VECTOR])
    ),
    *((shapes, "MatMul") for shapes in ([IMAGE, (9, 4)], [VOLUME, (3, 6, 2)], [IMAGE, (9,)])),
    ([IMAGE, (6, 4, 9)], "MatMul 0=1"),
    ([MATRIX], "MultiHeadAttention 0=12 1=3 2=144"),
    ([MATRIX, (5, 6)], "MultiHeadAttention 0=16 1=2 2=192 3=6 4=6 6=0.5"),
    ([MATRIX, (5, 6), (5, 4), (8, 5)], "MultiHeadAttention 0=12 1=3 2=144 3=6 4=4 5=1"),
    *(([IMAGE], f"LayerNorm {values}") for values in ("0=9 1=1e-6", "0=63", "0=9 2=0")),
    ([MATRIX], "LayerNorm 0=12"),
    *(([shape], f"BatchNorm 0={shape[0]} 1=0.01") for shape in (IMAGE, MATRIX, VECTOR)),
    *(([IMAGE], layer) for layer in ("Scale 0=6", "Scale 0=6 1=1", "Bias 0=6", "PReLU 0=6", "PReLU 0=1")),
    ([IMAGE, (6,)], "Scale 0=-233"),
    *(([IMAGE], layer) for layer in ("InstanceNorm 0=6", "GroupNorm 0=2 1=6", "GroupNorm 0=3 1=6 2=0.1 3=0")),
    *(([IMAGE], f"LRN {values}") for values in ("2=0.5", "1=3 2=2.0 3=0.5 4=2.0")),
    *(([shape], f"Softmax 0={axis} 1=1") for shape in (IMAGE, VOLUME) for axis in (0, 1, -1)),
    *(([IMAGE], f"Reduction 0={kind} 1=0 -23303=2,0,-1 5=1") for kind in (0, 1, 2, 3, 4, 5, 7, 8, 10)),
    *(([IMAGE], f"Reduction {values}") for values in ("0=3 1=0 -23303=2,1,2 4=1 5=1", "0=1 2=0.5")),
    *(
        ([IMAGE], layer)
        for layer in (
            *("AbsVal", "Erf", "Mish", "Sigmoid", "Softplus", "Swish", "TanH", "SELU", "ELU", "ELU 0=1.0"),
            *("Clip 0=-0.5 1=0.25", "Clip 0=0.0", "HardSigmoid", "HardSwish", "HardSwish 0=0.1667 1=0.5"),
            *(
                "GELU",
                "GELU 0=1",
                "ReLU",
                "ReLU 0=0.1",
                "Power 0=2.0 1=0.5 2=3.0",
                "Dropout",
                "Dropout 0=0.5",
            ),
            *(f"UnaryOp 0={kind}" for kind in (0, 1, 4, 7, 15, 16)),
            *(f"BinaryOp 0={kind} 1=1 2=0.5" for kind in (0, 1, 2, 3, 4, 5, 7, 8)),
        )
    ),
    *(([IMAGE, IMAGE], f"BinaryOp 0={kind}") for kind in (0, 1, 2, 3, 4, 5, 7, 8)),
    *(([IMAGE, other], "BinaryOp 0=1") for other in ((6,), (9,), (1,), (6, 7), (6, 1, 1), (1, 7, 9))),
    *(([other, MATRIX], "BinaryOp 0=1") for other in ((8,), (12,), (8, 1), (1, 12))),
    ([VOLUME, (4, 3)], "BinaryOp 0=2"),
    *(([IMAGE] * 3, f"Eltwise {values}") for values in ("0=0", "0=1", "0=2", "0=1 -23301=3,1.0,-2.0,0.5")),
    ([IMAGE], "Split", 3),
    ([IMAGE, MATRIX], "Noop"),
    ([IMAGE], "DeepCopy"),
    *(([shape] * 2, f"Concat 0={axis}") for shape in (IMAGE, VOLUME) for axis in (0, 1, -1)),
    ([IMAGE], "Slice -23300=3,2,-233,-233 1=2", 3),
    ([IMAGE], "Slice -23302=2,1,-2", 3),
    ([MATRIX], "Slice -23300=2,5,-233 1=-1", 2),
    *(
        ([IMAGE], f"Crop {values}")
        for values in (
            "0=1 1=2 2=3 3=4 4=3 5=-233",
            "0=1 3=-233 4=100 5=2 6=2 7=1",
            "-23309=2,1,-3 -23310=2,-1,2147483647 -23311=2,0,-1",
            "-23309=3,0,2,1 -23310=3,4,-233,5",
        )
    ),
    ([IMAGE, (3, 4, 5)], "Crop 0=1 1=2 2=1"),
    ([VOLUME], "Crop 13=1 3=2 4=2 14=2 5=3"),
    *(([IMAGE], f"Padding 0=1 1=2 2=3 4={kind} 5=0.5 7=2 8=1") for kind in range(3)),
    ([MATRIX], "Padding 0=1 3=2"),
    ([IMAGE], "Flip -23300=2,0,2"),
    ([IMAGE], "Flatten"),
    *(([IMAGE], f"Reshape {values}") for values in ("0=-1", "0=0 1=-1", "0=-1 1=3 2=0", "0=3 1=0 11=3 2=-1")),
    ([MATRIX], "Reshape 0=0 1=2 2=-1"),
    *(([(1, 5, 1)], f"Squeeze {values}") for values in ("0=1", "2=1 1=1", "-23303=2,0,-1")),
    *(([MATRIX], f"ExpandDims {values}") for values in ("-23303=1,0", "-23303=2,1,-1")),
    ([MATRIX], "Permute 0=1"),
    *(([IMAGE], f"Permute 0={order}") for order in range(6)),
    *(([VOLUME], f"Permute 0={order}") for order in range(24)),
    *(([IMAGE], f"ShuffleChannel 0=2 1={inverse}") for inverse in (0, 1)),
    *(([(8, 4, 6)], f"{layer} 0=2 1={mode}") for layer in ("PixelShuffle", "Reorg") for mode in (0, 1)),
    ([(1, 3, 4), (3, 30, 40)], "PriorBox -23300=1,9.0 -23301=1,15.0 -23302=2,2.0,3.0 9=-233 10=-233 13=0.5"),
    ([(1, 3, 4)], "PriorBox -23300=2,9.0,20.0 -23302=1,2.0 3=0.3 7=0 8=1 9=50 10=40 11=8.0 12=9.0"),
    ([(80,), (80,), (2, 80)], "DetectionOutput 0=4 1=0.45 2=5 3=9 4=0.3"),
    (HEADS, "YoloDetectionOutput 0=3 1=2 2=0.3 3=0.3 -23304=4,1.0,1.5,3.0,2.0"),
    (HEADS, f"Yolov3DetectionOutput 0=3 1=2 2=0.3 4={ANCHORS} 5=2.0,3.0,0.0,1.0 6=33.6,16.8"),
    (
        HEADS,
        f"Yolov3DetectionOutput 0=3 1=2 2=0.3 4={ANCHORS} -23305=4,1077936128,0,0,1065353216 6=32.0,16.0",
    ),
]


HEADS_OF_TOKENS, ROTATIONS = (4, 5, 8), (5, 4)
# What we write for these cannot be read back by ncnn, for want of a writer for one of their operators.
READ_ONLY = [
    *(
        ([MATRIX], f"{kind} 0=5 1={gates * 60 * (1 + (way == 2))} 2={way}")
        for kind, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1))
        for way in range(3)
    ),
    ([MATRIX], "LSTM 0=5 1=672 2=2 3=7"),
    ([MATRIX, (2, 5), (2, 7)], "LSTM 0=5 1=672 2=2 3=7", 3),
    ([MATRIX, (1, 5)], "GRU 0=5 1=180", 2),
    ([MATRIX, (2, 5)], "RNN 0=5 1=120 2=2", 2),
    *(([(7,)], f"Embed 0=6 1=9 2={bias} 3=54") for bias in (0, 1)),
    *(([IMAGE], f"Interp 0=3 {size}") for size in ("1=2.0 2=3.0", "3=5 4=13", "3=11 4=13 6=1")),
    ([MATRIX], "Interp 0=3 3=8 4=17"),
    *(
        ([shape], f"CumulativeSum 0={axis}")
        for shape, axis in ((VECTOR, 0), (MATRIX, 0), (IMAGE, -1), (IMAGE, 1))
    ),
]
CASES += [
    *(
        ([MATRIX], f"Convolution1D 0=4 1=3 5=1 6=96 {rest}")
        for rest in ("3=2 4=1 15=2 9=1", "2=2 4=-233", "3=2 4=-234", "4=2 18=0.5")
    ),
    ([MATRIX], "ConvolutionDepthWise1D 0=8 1=3 4=1 6=24 7=8"),
    ([MATRIX], "Deconvolution1D 0=4 1=3 3=2 4=1 15=0 18=1 5=1 6=96"),
    ([MATRIX], "DeconvolutionDepthWise1D 0=8 1=4 3=2 4=-233 20=24 6=32 7=8"),
    *(
        ([MATRIX], f"Pooling1D 0={kind} {rest}")
        for kind in (0, 1)
        for rest in ("1=3 2=2 3=1 14=0", "1=4 2=3 5=1", "1=3 2=2 5=2", "1=3 2=2 5=3 6=1", "4=1", "7=1 8=5")
    ),
    *(
        ([IMAGE], f"Pooling 0={kind} 7=1 {size}")
        for kind in (0, 1)
        for size in ("8=8 18=6", "8=5 18=4", "8=11 18=-233")
    ),
    *(
        ([IMAGE], f"Pooling 0={kind} {window} 5={mode}")
        for kind in (0, 1)
        for mode in (2, 3)
        for window in ("1=1 2=2", "1=2 2=5", "1=1 11=3 2=5 12=2")
    ),
    ([IMAGE], "Convolution 0=4 1=1 11=3 3=5 13=2 4=-233 6=72"),
    ([VECTOR], "Interp 0=2 1=6.0 2=5.0"),
    ([VECTOR], "Interp 0=1 3=2 4=3"),
    *(([MATRIX], f"Interp 0={kind} {size}") for kind in (1, 2) for size in ("2=2.0", "3=8 4=5")),
    ([IMAGE, (1, 10, 5)], 'Interp 0=2 9="*(1w,2),1h"'),
    ([IMAGE, (3, 2)], 'Reshape 6="-1,*(1h,1w)"'),
    ([IMAGE], 'Reshape 6="//(0w,3),+(0h,0h),-1"'),
    ([IMAGE, (3, 2)], 'Crop 19="1,1w" 20="-(0h,1h),0w" 21="1,2"'),
    ([IMAGE], "Padding 0=1 1=2 2=0 3=3 6=6"),
    *(([IMAGE], f"Tile {rest}") for rest in ("0=1 1=3", "-23302=2,2,3", "-23302=3,2,1,2")),
    ([MATRIX], "Tile -23302=3,2,1,3"),
    ([(2, 1, 5, 6)], "Tile -23302=4,1,4,1,1"),
    *(
        ([shape], f"RMSNorm 0={size} 1=0.00001 2={affine}")
        for shape, size, affine in ((MATRIX, 12, 1), (IMAGE, 9, 0), (IMAGE, 63, 1))
    ),
    *(([HEADS_OF_TOKENS, ROTATIONS, ROTATIONS], f"RotaryEmbed 0={interleaved}") for interleaved in (0, 1)),
    ([HEADS_OF_TOKENS, (4, 7, 8), (4, 7, 6)], "SDPA"),
    ([HEADS_OF_TOKENS, (2, 7, 8), (2, 7, 6), (5, 7)], "SDPA 5=1 6=0.3"),
    ([HEADS_OF_TOKENS, (2, 7, 8), (2, 7, 6), (4, 5, 7)], "SDPA 5=1"),
    ([MATRIX, (12, 5)], "Einsum -23300=9," + ",".join(map(str, b"ik,kj->ij"))),
    ([IMAGE, (6, 9, 4)], "Einsum -23300=12," + ",".join(map(str, b"ijl,ilk->ijk"))),
    *(([IMAGE], f"UnaryOp 0={code}") for code in (2, 3, 9, 10, 11, 14, 18, 19, 20, 21, 22, 23, 24)),
    *(([IMAGE, (6, 1, 1)], f"BinaryOp 0={code}") for code in range(10, 19)),
    *(([IMAGE], f"BinaryOp 0={code} 1=1 2=0.7") for code in range(9, 19)),
    ([MATRIX], "Reduction 0=6 1=0 -23303=1,0 5=1"),
    ([IMAGE], "LRN 0=1 1=3 2=0.5 3=0.6 4=2.0"),
    ([VOLUME], "InstanceNorm 0=4"),
    ([IMAGE], "CELU 0=0.6"),
    ([IMAGE], "BNLL"),
    *(([IMAGE], f"Exp {rest}") for rest in ("", "0=2.0 1=0.5 2=1.0")),
    *(([IMAGE], f"Log {base} 1=0.1 2=3.0") for base in ("", "0=2.0")),
    *(([IMAGE], "GLU"), ([MATRIX], "GLU 0=-1")),
]


def param_text(shapes, layer, outputs=1):
    kind, _, values = layer.partition(" ")
    inputs, results = [f"in{i}" for i in range(len(shapes))], [f"out{i}" for i in range(outputs)]
    lines = ["7767517", f"{len(inputs) + 1} {len(inputs) + outputs}"]
    for name, shape in zip(inputs, shapes, strict=True):
        keys = (0, 1, 11, 2) if len(shape) == 4 else (0, 1, 2)
        sizes = " ".join(f"{key}={size}" for key, size in zip(keys, shape[::-1], strict=False))
        lines.append(f"Input {name} 0 1 {name} {sizes}")
    lines.append(f"{kind} layer {len(inputs)} {outputs} {' '.join(inputs + results)} {values}")
    return "\n".join(lines) + "\n"


def as_binary(text):
    def bits(number):
        return struct.pack("<f" if isinstance(number, float) else "<i", number)

    entries, blobs = parse(text.encode(), ""), {}
    words = [7767517, len(entries), sum(len(entry.outputs) for entry in entries)]
    for entry in entries:
        words += [BUILT_IN.index(entry.type), len(entry.inputs), len(entry.outputs)]
        words += [blobs.setdefault(name, len(blobs)) for name in (*entry.inputs, *entry.outputs)]
        for key, value in entry.values.items():
            if isinstance(value, str):
                padded = value.encode() + bytes(-len(value) % 4)
                words += [-23400 - key, len(value), *(word for (word,) in struct.iter_unpack("<i", padded))]
            else:
                words += [-23300 - key, len(value), *value] if isinstance(value, tuple) else [key, value]
        words.append(-233)
    return b"".join(map(bits, words))


def label(case):
    return f"{case[1]} on {' '.join('x'.join(map(str, shape)) for shape in case[0])}"
