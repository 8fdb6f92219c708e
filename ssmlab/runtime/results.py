"""Write a tested stage's results into its folder."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ssmlab.data import RestorationData
from ssmlab.io.files import write_file
from ssmlab.io.images import Photo, to_tensor, write_photo
from ssmlab.metrics.cost import multiply_accumulates
from ssmlab.metrics.receptive_field import centre_crops, effective_receptive_field
from ssmlab.metrics.timing import measure_inference
from ssmlab.runtime.plan import Plan
from ssmlab.runtime.screen import say
from ssmlab.store.readme import write_readme
from ssmlab.store.run_folder import Record, RunFolder, Sample
from ssmlab.tasks import Restoration, Task
from ssmlab.tasks.evaluation import ScoreTable
from ssmlab.training import Checkpoints
from ssmlab.viz.curves import plot_curves
from ssmlab.viz.panels import contact_sheet

_FIELD_IMAGES = 2  # the first test images, which every run pictures, give the receptive field


def write_results(plan: Plan, folder: RunFolder, record: Record, device: torch.device, kept: Checkpoints) -> None:
    """The record goes last: a run is finished only when all of it is on the disk."""
    task, table = plan.task.to(device).eval(), plan.task.table
    folder.write_metrics(table.means("test") | kept.best)
    folder.write_table("per_image.csv", table.rows())
    record.comparable = plan.data.comparable and not table.caveats() and len(table.names) == record.count
    record.notes, record.count = record.notes + table.caveats(), len(table.names)
    added = [key for row in table.rows()[:1] for key in row if any(f"{key}_".startswith(f"{n}_") for n in task.scores)]
    record.titles = {key: key for key in added} | dict(task.titles)
    record.best_step = record.best_step or plan.card.step
    record.training_seconds, record.training_cpu_seconds = kept.seconds, kept.cpu_seconds
    with _optional("the pictures"):
        record.samples = _write_samples(folder, table)
    with _optional("the curves"):
        if history := folder.read_history():
            keys = [key for key in {k: None for row in history for k in row} if key != "step" and "/input_" not in key]
            write_file(folder.curves, plot_curves({record.name: [history]}, keys))
    _measure_cost(task, record, device)
    first = [table.panels[i] for i in range(min(table.pictured, _FIELD_IMAGES)) if table.panels.get(i)]
    if isinstance(task, Restoration) and first and task.example_inputs():
        with _optional("the receptive field"):
            inputs = centre_crops([to_tensor(next(iter(panels.values()))) for panels in first])
            folder.write_receptive_field(effective_receptive_field(task.network, inputs.to(device)).cpu().numpy())
    if not plan.training and isinstance(plan.data, RestorationData) and isinstance(task, Restoration):
        restore = task.restore
        if submission := plan.data.write_submission(lambda images: restore(images.to(device)), folder.path):
            record.notes.append(f"the submission is {submission.name} in the run's folder")
    record.starts = folder.read_record().starts
    with _optional("its model card"):
        card, shown = plan.card.model_copy(update={"step": record.best_step}), table.means("test")
        write_readme(folder.path, card, record.parameters, kept.best if plan.command.tuning else shown, record)
    folder.write_record(record.model_copy(update={"finished": True}))
    kept.previous_path.unlink(missing_ok=True)


@contextmanager
def _optional(what: str) -> Iterator[None]:
    """No extra figure may fail a finished training."""
    try:
        yield
    except Exception as error:
        say(f"The run is finished without {what} ({type(error).__name__}: {str(error).partition(chr(10))[0]}).")


def _measure_cost(task: Task, record: Record, device: torch.device) -> None:
    """Every seed is timed, as a report takes their best time and any one may have been disturbed."""
    with _optional("the network's cost"):
        if not (example := task.example_inputs()):
            return
        record.cost_size = example[0].shape[-1]
        with _optional("the network's time and memory"):
            on_device = (image.to(device) for image in example)
            record.inference_seconds, record.inference_bytes = measure_inference(task.network, *on_device)
        network = task.network if device.type == "cpu" else copy.deepcopy(task.network).cpu()
        record.multiply_accumulates, record.scan_multiply_accumulates = multiply_accumulates(network, *example)


def _write_samples(folder: RunFolder, table: ScoreTable) -> list[Sample]:
    samples = []
    for index, kind in sorted(table.kinds().items()):
        if panels := table.panels.get(index):
            samples.append(Sample(index=index, name=table.names[index], kind=kind, captions=list(panels)))
            write_photo(folder.sheet(samples[-1]), Photo(contact_sheet(panels)))
            for number, panel in enumerate(panels.values()):
                write_photo(folder.panel(samples[-1], number), Photo(panel))
    return samples
