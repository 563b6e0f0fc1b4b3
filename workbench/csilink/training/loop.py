"""The training loop of every network: a budget of steps or minutes, validation, checkpoints."""

import math
import operator
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import Progress
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from csilink.common.files import write_atomically
from csilink.csi.errors import CsilinkError
from csilink.training.cuda_graph import GraphedFunction
from csilink.training.process_group import ProcessGroup
from csilink.training.schedule import Schedule
from csilink.training.stage import StageState

CHECKPOINT_INTERVAL_S = 20.0
_CURVE_POINTS = 20
_MIN_STEPS_PER_POINT = 50
_CUDA_STEPS_PER_SYNC = 16

Loss = Callable[[np.random.Generator], Tensor]
"""Samples one batch with the generator, moves it to the trainer's device, and returns its loss."""


@dataclass(frozen=True)
class StaticLoss:
    """A loss in two parts, so that on CUDA the whole training step can be replayed as a graph.

    Attributes:
        sample_batch: Draws the inputs of one batch, as CPU tensors of constant shapes or as integers.
        compute_loss: Maps those inputs, on the trainer's device, to the loss. It must not synchronise with
            the host, and may draw random numbers only from torch's generator on that device.
    """

    sample_batch: Callable[[np.random.Generator], tuple[Tensor | int, ...]]
    compute_loss: Callable[..., Tensor]


@dataclass
class Trainer:
    """Runs the named stages of one training, each of which resumes from its file in `directory`."""

    directory: Path | None
    """None disables checkpoints."""
    seed: int
    progress: Progress
    minutes: float | None = None
    process_group: ProcessGroup = field(default_factory=ProcessGroup)
    seconds: dict[str, Tensor] = field(default_factory=dict)
    """Wall-clock and processor time in each stage, over all resumptions."""
    curves: dict[str, list[list[float]]] = field(default_factory=dict)
    """By stage: step, training loss and validation loss."""
    claim_checkpoint: Callable[[Path], None] = lambda path: None
    """Called with the path of each checkpoint before it is read or written."""

    @property
    def device(self) -> torch.device:
        return self.process_group.device

    def get_time_budget(self) -> dict[str, Any]:
        """The device, the steps and the minutes used so far, for the model card."""
        minutes = torch.stack(list(self.seconds.values())) / 60
        return {
            "device": self.device.type,
            **(
                {"device_name": torch.cuda.get_device_name(self.device)} if self.device.type == "cuda" else {}
            ),
            "processes": self.process_group.size,
            "threads": torch.get_num_threads(),
            "minutes": round(float(minutes[:, 0].sum()), 1),
            "cpu_minutes": round(float(minutes[:, 1].sum()), 1),
            "stages": {
                stage: {
                    "steps": int(curve[-1][0]),
                    "cpu_minutes": round(float(self.seconds[stage][1]) / 60, 2),
                }
                for stage, curve in self.curves.items()
            },
        }

    def get_remaining_seconds(self, until: float) -> float:
        """The seconds until the fraction `until` of the time limit has elapsed."""
        budget = math.inf if self.minutes is None else 60 * self.minutes * until
        return budget - sum(float(seconds[0]) for seconds in self.seconds.values())

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        """Display and time a stage that has no checkpoint."""
        task, start = self.progress.add_task(stage, total=None), _read_clocks()
        yield
        self.seconds[stage] = _read_clocks() - start
        self.progress.update(task, total=1, completed=1)

    def run_cached_stage(self, stage: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Return `compute()`, or its stored result."""
        tensors = self._load_checkpoint(stage)
        if not tensors:
            if self.process_group.is_rank_zero:
                torch.manual_seed(self.seed)
                with self.time_stage(stage):
                    tensors = compute()
                self._save_checkpoint(stage, tensors, self.seconds[stage])
                tensors = tensors | {"seconds": self.seconds[stage]}
            tensors = self.process_group.broadcast_tensors(tensors)
        self.seconds[stage] = tensors.pop("seconds")
        return {name: tensor.contiguous() for name, tensor in tensors.items()}

    def fit(
        self,
        stage: str,
        module: nn.Module,
        loss: Loss | StaticLoss,
        schedule: Schedule,
        validation: Loss | StaticLoss | None = None,
    ) -> None:
        """Train `module` in place, and leave it on the CPU with the weights of the lowest `validation` loss.

        Batches depend only on the seed and the step. With a step budget on a CPU, resuming changes nothing.

        Raises:
            CsilinkError: The loss is not finite.
        """
        module.load_state_dict(self.process_group.broadcast_tensors(module.state_dict()))
        state = StageState(module.to(self.device), schedule.create_optimisers(module))
        run_step = self._bind_loss(loss, partial(self._update_weights, state, schedule))
        validate = partial(
            self._validate_module, module, self._bind_loss(validation) if validation else None, schedule
        )
        time_limit_s, start = max(self.get_remaining_seconds(schedule.until), 1e-9), _read_clocks()
        if checkpoint := self._load_checkpoint(stage):
            state.restore_tensors(checkpoint)
            module.train()
            start -= checkpoint["seconds"]
        else:
            state.record_validation(validate())
        task = self.progress.add_task(stage, total=100, completed=int(100 * state.progress))
        saved_at, reported_progress, pending_losses = time.perf_counter(), state.progress, []
        while state.progress < 1:
            pending_losses.append(self._run_step(stage, state, run_step, schedule))
            time_progress = float((_read_clocks() - start)[0]) / time_limit_s
            step_progress = state.step / (schedule.steps or math.inf)
            state.progress = self.process_group.broadcast_scalar(min(1.0, max(step_progress, time_progress)))
            if self.device.type == "cuda" and state.step % _CUDA_STEPS_PER_SYNC and state.progress < 1:
                continue
            _collect_losses(stage, state, pending_losses)
            description = f"{stage}, step {state.step}, loss {np.mean(state.losses[-100:]):.4f}"
            self.progress.update(task, completed=100 * state.progress, description=description)
            is_due = int(state.progress * _CURVE_POINTS) > int(reported_progress * _CURVE_POINTS)
            reported_progress = state.progress
            if state.progress == 1 or (is_due and len(state.losses) >= _MIN_STEPS_PER_POINT):
                state.record_validation(validate())
            if state.progress == 1 or time.perf_counter() - saved_at > CHECKPOINT_INTERVAL_S:
                self._save_checkpoint(stage, state.export_tensors(), _read_clocks() - start)
                saved_at = time.perf_counter()
        module.load_state_dict(
            self.process_group.broadcast_tensors(state.best_weights or module.state_dict())
        )
        module.zero_grad()
        module.cpu().eval()
        self.seconds[stage], self.curves[stage] = _read_clocks() - start, state.curve

    def _bind_loss(
        self, loss: Loss | StaticLoss, evaluate: Callable[[Callable[[], Tensor]], Tensor] = operator.call
    ) -> Loss:
        """Return a function that samples a batch, and passes `evaluate` the computation of its loss."""
        if not isinstance(loss, StaticLoss):
            return lambda rng: evaluate(partial(loss, rng))
        # The all-reduce of several processes is not captured.
        function = GraphedFunction(
            lambda *batch: evaluate(partial(loss.compute_loss, *batch)),
            self.device,
            enabled=self.process_group.size == 1,
        )
        return lambda rng: function(*loss.sample_batch(rng))

    def _run_step(self, stage: str, state: StageState, run_step: Loss, schedule: Schedule) -> Tensor:
        rng = np.random.default_rng([self.seed, state.step, *stage.encode(), *[1] * self.process_group.rank])
        torch.manual_seed(rng.integers(2**63))
        learning_rate = schedule.compute_learning_rate(state.progress)
        for optimiser in state.optimisers:
            for group in optimiser.param_groups:
                group["lr"].fill_(learning_rate * group["scale"])
        state.step += 1
        return run_step(rng)

    def _update_weights(
        self, state: StageState, schedule: Schedule, compute_loss: Callable[[], Tensor]
    ) -> Tensor:
        has_bfloat16 = self.device.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        with torch.autocast(self.device.type, torch.bfloat16, schedule.bfloat16 and has_bfloat16, False):
            loss = compute_loss()
        state.module.zero_grad()
        loss.backward()
        parameters = list(state.module.parameters())
        self.process_group.average_tensors(
            [loss.detach(), *(each.grad for each in parameters if each.grad is not None)]
        )
        if schedule.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(parameters, schedule.max_gradient_norm, foreach=True)
        for optimiser in state.optimisers:
            optimiser.step()
        return loss.detach()

    @torch.no_grad()
    def _validate_module(self, module: nn.Module, validation: Loss | None, schedule: Schedule) -> float:
        """The mean loss on the same batches and noise at every call. It leaves `module` in training mode."""
        mean_loss = math.nan
        if validation and self.process_group.is_rank_zero:
            module.eval()
            rng = np.random.default_rng(self.seed)
            torch.manual_seed(self.seed)
            batch_count = min(
                schedule.validation_batch_count, schedule.steps or schedule.validation_batch_count
            )
            mean_loss = torch.stack([validation(rng) for _ in range(batch_count)]).double().mean().item()
        module.train()
        return mean_loss

    def _get_checkpoint_path(self, stage: str) -> Path | None:
        if self.directory is None or not self.process_group.is_rank_zero:
            return None
        path = self.directory / f"{stage.replace(' ', '-')}.safetensors"
        self.claim_checkpoint(path)
        return path

    def _load_checkpoint(self, stage: str) -> dict[str, Tensor]:
        path = self._get_checkpoint_path(stage)
        return self.process_group.broadcast_tensors(load_file(path) if path and path.exists() else {})

    def _save_checkpoint(self, stage: str, tensors: dict[str, Tensor], seconds: Tensor) -> None:
        if path := self._get_checkpoint_path(stage):
            contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
            with write_atomically(path) as temporary_path:
                save_file(contiguous | {"seconds": seconds}, temporary_path)


def _collect_losses(stage: str, state: StageState, pending_losses: list[Tensor]) -> None:
    """Move the losses of the latest steps to `state`. This waits for the device."""
    losses = torch.stack(pending_losses).tolist()
    pending_losses.clear()
    for step, loss in enumerate(losses, state.step - len(losses)):
        if not math.isfinite(loss):
            raise CsilinkError(
                f"training diverged at step {step} of stage '{stage}': the loss is {loss}; try another --seed"
            )
    state.losses += losses


def _read_clocks() -> Tensor:
    """Wall-clock and CPU seconds."""
    return torch.tensor([time.perf_counter(), time.process_time()], dtype=torch.float64)
