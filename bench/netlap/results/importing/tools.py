"""What other engines' benchmarks print, as patterns. A group's name is the fact that it gives.

A time's name ends in its unit. A line may have any prefix, such as logcat's.
"""

from dataclasses import dataclass

_N = r"[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?"
_FILE = r"""["']?(?P<model>(?:(?<=["'])[^"']+|[^\s"']+)\.(?:{}))\b"""


@dataclass(frozen=True)
class Tool:
    name: str
    before: tuple[str, ...]  # the lines before a run's figures. After figures, such a line begins another run
    figures: tuple[str, ...]  # of which the first to give a fact counts
    device: str | None = "cpu"  # unless a line names another
    lists_models: bool = False  # each line of figures is a model's


LITERT = Tool(
    "benchmark_model",
    before=(
        r"\bSTARTING!",
        r"\b(?:Num threads|#threads used for CPU inference): \[(?P<threads>\d+)\]",
        r"\bGraph: \[(?P<model>.+)\]",
        r"\bLoad(?:ed model|ing model from:) (?P<model>.*\S)",
        r"\bUse (?P<device>gpu|npu|NNAPI|Hexagon|CoreML) ?: \[(?:1|true)\]",
        r"Explicitly applied (?!XNNPACK)(?P<device>\w+) delegate, and the model graph will be (?P<share>\w+)",
        r"Though (?!XNNPACK)(?P<device>\w+) delegate is explicitly applied, "
        r"the model graph will (?P<share>not)",
        # The warm-up's line looks the same, and is replaced by this one.
        rf"(?<!\): )\bcount=(?P<loops>\d+)(?: first={_N})? curr={_N}"
        rf"(?: min=(?P<min_us>{_N}) max=(?P<max_us>{_N}) avg=.*?"
        rf"(?:median=(?P<median_us>{_N}) p95=(?P<p95_us>{_N}))?\s*$)?",
    ),
    figures=(
        rf"Inference timings in us: Init: (?P<load_us>{_N}), First inference: (?P<first_us>{_N}),"
        rf".* Inference \(avg\): (?P<avg_us>{_N})",
        rf"Average inference timings in us: .*(?:Inference|no stats): (?P<avg_us>{_N})",
        rf"Inference \(avg\): +(?P<avg_ms>{_N}) ms(?: \((?P<loops>\d+) runs\))?",
        *(rf"Inference \({name}\): +(?P<{name}_ms>{_N}) ms" for name in ("min", "max")),
    ),
)
MNN = Tool(
    "MNN benchmark",
    before=(
        r"Forward type: \**(?P<device>[\w/]+)\** thread=(?P<threads>\d+)\**"
        r"(?: precision=(?P<precision_mode>\d))?",
        r"-> Benchmarking\.\.\. loop = (?P<loops>\d+)",
    ),
    figures=(
        rf"\[ [-\u2013\u2014] \] (?P<model>\S.*?) +max = *(?P<max_ms>{_N}) ?ms +min = *(?P<min_ms>{_N}) ?ms"
        rf" +avg = *(?P<avg_ms>{_N}) ?ms",
    ),
    device=None,
    lists_models=True,
)
ONNX_RUNTIME = Tool(
    "onnxruntime_perf_test",
    before=(
        r"onnxruntime_perf_test(?:\.exe)? (?=(?:.* )?-e (?P<device>\w+)|)(?=(?:.* )?-x (?P<threads>\d+)|)"
        rf"(?=(?:.* )?-c (?P<requests>\d+)|)(?:.* )?{_FILE.format('onnx|ort')}",
        r"Setting intra_op_num_threads to (?P<threads>\d+)",
        rf"Session creation time cost: ?(?P<load_s>{_N}) s",
        rf"First inference time cost: ?(?P<first_ms>{_N}) ms",
        r"Total inference requests: ?(?P<loops>\d+)",
    ),
    figures=(
        rf"Average inference time cost(?: total)?: ?(?P<avg_ms>{_N}) ms",
        *(
            rf"\b{written} Latency(?::| is) ?(?P<{name}_s>{_N}) ?s"
            for written, name in (
                ("Min", "min"),
                ("Max", "max"),
                ("P50", "median"),
                *((f"P{p}", f"p{p}") for p in (90, 95, 99)),
            )
        ),
    ),
)
OPENVINO = Tool(
    "benchmark_app",
    before=(
        r"benchmark_app(?:\.exe|\.py)? (?:.* )?(?:-m|--path_to_model)[ =]"
        + _FILE.format("xml|onnx|tflite|pb|pdmodel|blob"),
        r"\[Step 1/11\]",
        r"\] +NETWORK_NAME: (?P<network>\S+)",
        r"\] +INFERENCE_NUM_THREADS: (?P<threads>\d+)",
        r"Start inference \w+, (?P<requests>\d+) inference requests",
        r"Execution Devices: ?\[[ ']*(?P<device>[\w.]+)",
        r"\bCount: +(?P<loops>\d+) iterations",
    ),
    figures=tuple(
        rf"\[ INFO \] +{written}: +(?P<{name}_{unit}>{_N}) {unit}\b"
        for written, name in (
            *(
                ("Median", "median"),
                ("(?:Average|AVG)", "avg"),
                ("(?:Min|MIN)", "min"),
                ("(?:Max|MAX)", "max"),
            ),
            *((f"{p} percentile", f"p{p}") for p in (90, 95, 99)),
        )
        for unit in ("ms", "us")
    ),
    device=None,
)
TENSORRT = Tool(
    "trtexec",
    before=(
        r"&&&& RUNNING TensorRT\.trtexec(?=.* --useDLACore=(?P<dla>\d)|)(?=.* --(?P<precision>int8|best)\b|)"
        r"(?=.* --(?P<floats>fp16|bf16)\b|)"
        r"(?:.* --(?:onnx|loadEngine)=(?P<model>\"[^\"]+|'[^']+|.+?(?= -|$)))?",
        r"\[I\] Selected Device: (?P<description>.+)",
        r"Timing trace has (?P<loops>\d+) queries",
    ),
    figures=(  # with the copies to and from the GPU, as netlap's own times are
        rf"\[I\] Latency: min = (?P<min_ms>{_N}) ms, max = (?P<max_ms>{_N}) ms, mean = (?P<avg_ms>{_N}) ms, "
        rf"median = (?P<median_ms>{_N}) ms"
        + "".join(rf"(?=.*percentile\({p}%\) = (?P<p{p}_ms>{_N}) ms|)" for p in (90, 95, 99)),
    ),
    device="gpu",
)
TOOLS = (LITERT, MNN, ONNX_RUNTIME, OPENVINO, TENSORRT)
