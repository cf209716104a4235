"""Decides which devices each experiment gets, and which comparisons can run side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.core.errors import UserError
from runner.machine.gpus import Gpu, why_no_gpu
from runner.results.report import Provenance
from runner.spec.model import Job, Spec


@dataclass(frozen=True)
class Lane:
    """The part of the machine that one comparison at a time runs on."""

    cpus: tuple[int, ...]
    gpus: tuple[Gpu, ...]


@dataclass(frozen=True)
class Side:
    """What sets an experiment of one commit apart from that of another, beyond its job."""

    provenance: Provenance
    python: Path | None = None  # That of an environment with its libraries.
    imports_from: tuple[Path, ...] = ()  # The folders that hold its version of the user's packages.


@dataclass(frozen=True)
class Placed:
    job: Job
    gpus: tuple[Gpu, ...] = ()
    fault: str | None = None  # Why the devices that it asks for cannot be had.
    side: Side | None = None

    @property
    def gpu(self) -> Gpu | None:
        """The first."""
        return self.gpus[0] if self.gpus else None


def lanes_for(specs: Sequence[Spec], cpus: Sequence[int], gpus: Sequence[Gpu]) -> list[Lane]:
    """Each has the GPUs of the widest experiment, and a share of the CPUs. If a spec names a device, there is one."""
    jobs = [spec.job(experiment) for spec in specs for experiment in spec.experiment]
    if (most := max(spec.launcher.cpus or 1 for spec in specs)) > len(cpus):
        raise UserError(f"launcher.cpus is {most}, but this run may use only {len(cpus)} CPUs; lower it")
    width = max(job.experiment.gpus for job in jobs)
    count = min(len(gpus) // width, len(specs), len(cpus) // max(1, *map(cpus_asked, jobs)))
    if count < 2 or any(job.device not in ("auto", "cuda") for job in jobs):
        return [Lane(tuple(cpus), tuple(gpus[:width]))]
    share = len(cpus) // count
    return [
        Lane(tuple(cpus[index * share : (index + 1) * share]), tuple(gpus[index * width : (index + 1) * width]))
        for index in range(count)
    ]


def place(spec: Spec, lane: Lane, gpus: Sequence[Gpu]) -> list[Placed]:
    """The experiments that are meant for this kind of device. The first is the baseline."""
    placed = []
    for job in map(spec.job, spec.experiment):
        kind = job.device.partition(":")[0] if job.device != "auto" else "cuda" if lane.gpus else "cpu"
        if job.experiment.only_on not in (None, kind):
            continue
        kind = "cpu" if job.remote else "cuda" if job.needs_gpu else kind
        if refusal := job.experiment.refusal(kind):
            raise UserError(f"{spec.name}: experiment `{job.experiment.label}`: {refusal}")
        placed.append(_on_gpus(job, lane, gpus) if kind == "cuda" else Placed(job))
    if not placed:
        raise UserError(f"{spec.name}: `only_on` leaves no experiment for this device; change it, or `device`")
    return placed


def gpus_of(placed: Sequence[Placed]) -> list[str]:
    """The UUIDs of the GPUs that they use."""
    return sorted({gpu.uuid for each in placed for gpu in each.gpus})


def first_gpu(job: Job) -> int:
    """The N of `cuda:N`, or else 0."""
    return int(job.device.partition(":")[2] or 0)


def cpus_asked(job: Job) -> int:
    """How many CPUs its settings need; 0 if they leave that open."""
    threads = job.experiment.threads or (1 if job.ranks > 1 else 0)
    return max(job.launcher.cpus or 0, threads * job.ranks)


def gpus_asked(job: Job) -> str:
    """The settings that ask for GPUs, for a message."""
    device, count = f'device = "{job.device}"', job.experiment.gpus
    if count == 1:
        return device
    return f"gpus = {count} from {device}" if first_gpu(job) else f"gpus = {count}"


def _on_gpus(job: Job, lane: Lane, gpus: Sequence[Gpu]) -> Placed:
    if not gpus:
        on_cpu = f'. To try its {job.ranks} ranks on the CPU, set device = "cpu"' if job.ranks > 1 else ""
        return Placed(job, fault=f"{gpus_asked(job)}, but there is no GPU to use: {why_no_gpu()}{on_cpu}")
    count, first = job.experiment.gpus, first_gpu(job)
    if first >= len(gpus):
        return Placed(job, fault=f"there is no {job.device}; the visible GPUs are cuda:0 to cuda:{len(gpus) - 1}")
    chosen = tuple(gpus[first:] if ":" in job.device else lane.gpus)[:count]
    if len(chosen) < count:
        visible = "1 GPU is" if len(gpus) == 1 else f"{len(gpus)} GPUs are"
        fix = "lower `gpus`, or give the run more (see CUDA_VISIBLE_DEVICES)"
        return Placed(job, fault=f"{gpus_asked(job)}, but only {visible} visible; {fix}")
    if count > 1 and any(gpu.parent for gpu in chosen):
        return Placed(job, fault=f"gpus = {count} needs whole GPUs, as MIG instances cannot work together; remove it")
    return Placed(job, chosen)
