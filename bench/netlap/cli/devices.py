"""`netlap devices`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from netlap.cli.console import plain, print_table

if TYPE_CHECKING:
    from netlap_engine import Gpu, GpuSurvey

# What --json gives of a GPU. Scripts depend on these, so a new member of Gpu does not join by itself.
_GPU_KEYS = (
    *("device", "index", "name", "type", "software", "driver", "api_version", "uuid", "pci_address"),
    *("memory_bytes", "queues", "fp16_storage", "int8", "duplicate_of", "problem"),
)


def devices(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    timeout: Annotated[
        float, typer.Option("--timeout", metavar="S", min=0.1, max=3600, help="For each GPU's probe.")
    ] = 30.0,
) -> None:
    """List the CPUs, GPUs and other engines' accelerators, and say what is wrong with any that fails."""
    import json

    from netlap_engine import find_gpus

    survey = find_gpus(probe=True, timeout=timeout)
    accelerators = _accelerators(timeout)
    if as_json:
        print(json.dumps({**for_scripts(survey), "accelerators": accelerators}, indent=2))
        return
    _print_cpu(_cpu())
    for gpu in survey.gpus:
        _print_gpu(gpu)
    if not survey.hardware:
        print("\nNo working hardware GPU was found.")
    for problem in survey.problems:
        print(plain(f"problem: {problem}"))
    if accelerators:
        print("\nOther engines' accelerators, for --device:")
        rows = [(each["device"], each["name"], _state(each)) for each in accelerators]
        print_table(("device", "name", "state"), rows)


def for_scripts(survey: GpuSurvey) -> dict[str, Any]:
    """What --json prints. docs/commands.md lists its keys."""
    import dataclasses

    gpus = [
        {
            **{key: getattr(gpu, key) for key in _GPU_KEYS},
            "limits": {**dataclasses.asdict(gpu.limits), "timestamp_period_ns": gpu.timestamp_period_ns},
        }
        for gpu in survey.gpus
    ]
    return {"cpu": _cpu(), "gpus": gpus, "problems": survey.problems}


def _accelerators(timeout_s: float) -> list[dict[str, Any]]:
    from concurrent.futures import ThreadPoolExecutor

    from netlap.measure import engines
    from netlap.measure.engines.base import Accelerator, Engine
    from netlap.measure.planning.accelerators import offered_by
    from netlap_engine import DeviceError

    def of(engine: str) -> dict[str, Accelerator]:
        try:
            return offered_by(engine, timeout_s)
        except DeviceError as error:
            return {f"{engine}:": Accelerator("", "", (), problem=str(error))}

    adapters = {name: engines.locate(name) for name in engines.PEERS}
    asked = [
        name
        for name, each in adapters.items()
        if each.accelerators is not Engine.accelerators and not each.missing()
    ]
    with ThreadPoolExecutor() as pool:
        return [
            {
                "device": device,
                "name": each.description,
                "precisions": each.precisions,
                "software": each.software,
                "problem": each.problem,
            }
            for offered in pool.map(of, asked)
            for device, each in offered.items()
        ]


def _state(accelerator: dict[str, Any]) -> str:
    if accelerator["problem"]:
        return f"not usable: {accelerator['problem']}"
    return ", ".join(accelerator["precisions"]) + "; software, so never ranked" * bool(
        accelerator["software"]
    )


def _cpu() -> dict[str, Any]:
    from netlap.system import fingerprint
    from netlap_engine.internal import read_topology, why_no_cpu_kernels

    machine = fingerprint.machine(read_topology())
    return {
        "name": machine["cpu"],
        **{key: machine[key] for key in ("architecture", "clusters", "allowed_cpus", "cpu_quota")},
        "notes": [*fingerprint.caveats(), *filter(None, [why_no_cpu_kernels()])],
    }


def _print_cpu(cpu: dict[str, Any]) -> None:
    allowed = f"CPUs {cpu['allowed_cpus']} allowed"
    if cpu["cpu_quota"]:
        allowed += f", a quota of {cpu['cpu_quota']:g} CPUs"
    print(plain(f"cpu  {cpu['name'] or 'unnamed'} ({cpu['architecture']}; {allowed})"))
    rows = [
        (
            f"  {cluster['cpus']}",
            *(cluster[key] or "-" for key in ("tier", "core_type", "max_mhz")),
            *(_size(cluster[key]) for key in ("l1d", "l2", "l3")),
        )
        for cluster in cpu["clusters"]
    ]
    print_table(("  CPUs", "tier", "core", "MHz", "L1d", "L2", "L3"), rows)
    for note in cpu["notes"]:
        print(plain(f"  note: {note}"))


def _print_gpu(gpu: Gpu) -> None:
    limits = gpu.limits
    marks = [gpu.type]
    if gpu.duplicate_of is not None:
        marks.append(f"duplicate of vulkan:{gpu.duplicate_of}")
    fp16 = [name for name, has in (("storage", gpu.fp16_storage), ("arithmetic", limits.fp16)) if has]
    ticks = f"{limits.timestamp_bits} bits, {gpu.timestamp_period_ns:g} ns a tick"
    facts = {
        "driver": f"{gpu.driver}, Vulkan {gpu.api_version}",
        "memory": _size(gpu.memory_bytes),
        "queues": ", ".join(gpu.queues),
        "fp16": " and ".join(fp16) or "no (halves can still be stored in pairs)",
        "int8": "yes" if gpu.int8 else "no",
        "subgroup": limits.subgroup_size or "no",
        "matrices": f"{'x'.join(map(str, limits.matrix))} in fp16" if limits.matrix else "no",
        "timestamps": ticks if limits.timestamp_bits else "no",
        "limits": (
            f"{limits.invocations} invocations, {_size(limits.shared_bytes)} shared, "
            f"{_size(limits.binding_bytes)} a binding, {limits.groups:,} groups"
        ),
        "probe": f"FAILED: {gpu.problem}" if gpu.problem else "ok: a small network is right in fp32 and fp16",
    }
    if gpu.software:
        facts["note"] = f"this runs on the CPU, and is used only when asked for as {gpu.device}"
    print()
    print(plain(f"{gpu.device}  {gpu.name} ({', '.join(marks)})"))
    for name, value in facts.items():
        print(f"  {name:<12}{plain(value)}")


def _size(nbytes: int | None) -> str:
    if not nbytes:
        return "-"
    power = min((nbytes.bit_length() - 1) // 10, 3)
    return f"{nbytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"
