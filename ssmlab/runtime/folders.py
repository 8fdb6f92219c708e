"""Find the folder that a planned stage belongs in, whichever release started it, and describe it in a record."""

import itertools
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from glob import escape
from pathlib import Path

from ssmlab.errors import UserError
from ssmlab.io.files import abbreviate, digest
from ssmlab.metrics.cost import count_parameters
from ssmlab.runtime.environment import code_digest
from ssmlab.runtime.identity import Identity, differences, training_part, variant_of
from ssmlab.runtime.messages import with_config_keys
from ssmlab.runtime.plan import Plan
from ssmlab.store.migrations import restate_identity
from ssmlab.store.run_folder import Record, RunFolder


def changes(record: Record, plan: Plan, with_testing: bool = False) -> Identity:
    """Return the record's values of the settings in which it differs from the plan.

    A training does not depend on its test, so the test's settings count only ``with_testing``.
    """
    stored, wanted = restate_identity(record.identity, plan.identity, plan.data), plan.identity
    if plan.training and not record.has_code:
        stored |= {key: x for key, x in wanted.items() if key.startswith(("code.", "test.code."))}
    if plan.training and not with_testing:
        stored, wanted = training_part(stored), training_part(wanted)
    return differences(stored, wanted, plan.defaults)


def folder_of(plan: Plan) -> RunFolder:
    """Return the folder that the user named, or else the one that holds this run, or else a free one."""
    if plan.config["run_dir"]:
        return RunFolder(Path(plan.config["run_dir"]).expanduser())
    name = f"{_stem(plan)}-{digest(training_part(plan.identity) if plan.training else plan.identity)[:8]}"
    folder = RunFolder(Path(plan.config["runs_dir"]).expanduser() / name)
    if folder.has_record() and not changes(folder.read_record(), plan):
        return folder
    same = (other for other, record in namesakes(plan) if not changes(record, plan))
    numbered = (RunFolder(folder.path.with_name(f"{name}-{number}")) for number in itertools.count(2))
    return next(itertools.chain(same, (free for free in itertools.chain([folder], numbered) if not free.has_record())))


def _stem(plan: Plan) -> str:
    return f"{plan.command.model if plan.training else 'test'}-{plan.command.data}".replace("/", "_")


def namesakes(plan: Plan) -> Iterator[tuple[RunFolder, Record]]:
    """Yield the runs of this model on this data. Another release may have hashed the same settings to another name."""
    for path in sorted(Path(plan.config["runs_dir"]).expanduser().glob(f"{escape(_stem(plan))}-*")):
        record = None
        with suppress(UserError):
            record = RunFolder(path).read_record()
        if record is not None:
            yield RunFolder(path), record


def code_is_unchanged(record: Record) -> bool:
    """Return whether ssmlab itself is as it was at the run's last start."""
    return bool(record.starts) and record.starts[-1].get("code") == code_digest()


def unrecorded_edits(record: Record, plan: Plan) -> list[Path]:
    """Return the user's files that were saved after the start of a run that kept no record of them."""
    if record.has_code or not record.starts:
        return []
    began = datetime.fromisoformat(record.starts[0]["time"]).timestamp() + 1  # such runs gave whole seconds
    return [source.path for source in plan.code.values() if source.path.stat().st_mtime > began]


def new_record(plan: Plan, folder: RunFolder, former: Record | None) -> Record:
    """Describe a stage. An unfinished run keeps its id and its starts, and takes today's test settings."""
    card, data, task = plan.card, plan.data, plan.task
    run_id, edited = former.id if former else uuid.uuid4().hex[:16], former.edited if former else []
    if former and folder.last.exists():
        edited = sorted({*edited, *(key.removeprefix("code.") for key in changes(former, plan))})
    scored = {key: x for key, x in plan.identity.items() if key.startswith(("test.", "trainer.", "task."))}
    variant = variant_of(scored, card.variant, *[run_id] * bool(edited))  # no other seed is like an edited run
    if plan.training and not edited:  # seeds stay in one row across releases
        others = [former] if former else [r for _, r in namesakes(plan) if not (r.edited or unrecorded_edits(r, plan))]
        alike = (record for record in others if changes(record, plan, with_testing=True).keys() <= {"seed"})
        variant = next((record.variant for record in alike), variant)
    notes = [with_config_keys(note, plan.config) for note in data.notes + task.notes()] + plan.notes
    notes += [f"{abbreviate(edited)} was edited during the training"] * bool(edited)
    return Record(
        id=run_id,
        starts=former.starts if former else [],
        has_code=True,
        edited=edited,
        mode=plan.config["mode"],
        task=card.task,
        name=card.name,
        seed=card.seed,
        data=plan.command.data,
        identity=plan.identity,
        variant=variant,
        model_variant=card.variant,
        budget=card.budget,
        benchmark=data.benchmark(task.scored_as()),
        protocol=task.protocol_summary(),
        notes=notes + ["unknown training data"] * card.unknown_data,
        monitor=task.monitor,
        input_title=task.input_title,
        paper=plan.paper,
        count=len(data.splits["test"]),
        parameters=count_parameters(task.network),
    )
