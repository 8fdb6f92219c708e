"""Mirror a run to Weights & Biases. The run folder is the record, so nothing that fails here stops a run."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from ssmlab.runtime.screen import say
from ssmlab.store.run_folder import Record, RunFolder

_STEP = "trainer/step"


class WandbMirror(Logger):
    """One W&B run for each run folder. Keys are ``section/name``, which W&B's workspace turns into sections.

    Args:
        project, entity: Where the run goes.
        group: By default the sweep's name.
        tags: Added to the run's name and seed.
        mode: ``auto`` is online with a login and offline without one.
    """

    name, version = "wandb", ""

    def __init__(
        self,
        project: str = "ssmlab",
        entity: str | None = None,
        group: str | None = None,
        tags: list[str] | None = None,
        mode: Literal["auto", "online", "offline"] = "auto",
    ) -> None:
        super().__init__()
        self.project, self.entity, self.group, self.tags, self.mode = project, entity, group, tags or [], mode
        self._run: Any = None
        self._failed = False

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            say(f"W&B failed ({type(error).__name__}: {error}). The run goes on, and its folder has everything.")

    @rank_zero_only
    def start(self, folder: RunFolder, record: Record, config: Mapping[str, Any], summaries: Mapping[str, str]) -> None:
        with self._guarded():
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
            self._wandb: Any = import_module("wandb")
            self._run = self._wandb.init(
                project=self.project,
                entity=self.entity,
                group=self.group,
                job_type=f"{record.task}-{record.mode}",
                name=f"{record.name}-seed{record.seed}",
                tags=[tag[:64] for tag in (record.name, f"seed={record.seed}", record.data, *self.tags)],
                id=record.id,
                resume=None if (mode := self._mode()) == "offline" else "allow",
                mode=mode,
                dir=folder.path,
                config={**config, "name": record.name, "seed": record.seed, "data_name": record.data},
                settings=self._wandb.Settings(console="off", quiet=True, silent=mode == "offline"),
            )
            self._run.define_metric(_STEP, hidden=True)
            self._run.define_metric("*", step_metric=_STEP)
            for key, summary in summaries.items():
                self._run.define_metric(key, step_metric=_STEP, summary=summary)

    def _mode(self) -> str:
        if self.mode != "auto":
            return self.mode
        settings = self._wandb.setup().settings
        if settings.mode != "online":  # WANDB_MODE, or `wandb offline`
            return settings.mode
        known = settings.api_key or settings.identity_token_file or _netrc_login(settings.base_url)
        return "online" if known else "offline"

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """``start`` sent the config."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if self._run is not None and not self._failed:
            with self._guarded():
                self._run.log({**metrics, _STEP: step})

    def log_results(self, folder: RunFolder, record: Record, rows: list[dict[str, Any]], step: int) -> None:
        """Final scores go to the summary alone, which makes them columns of the runs table and not one-point charts."""
        if self._run is None or self._failed:
            return
        with self._guarded():
            columns = list({key: None for row in rows for key in row})
            table = self._wandb.Table(columns=columns, data=[[row.get(key) for key in columns] for row in rows])
            images = [self._wandb.Image(str(folder.sheet(s)), caption=f"{s.name} ({s.kind})") for s in record.samples]
            self.log_metrics({"results/per_image": table, **({"results/pictures": images} if images else {})}, step)
            scores = {key: value for key, value in folder.read_metrics().items() if key.startswith("test/")}
            sizes = {"model/parameters": record.parameters, "model/multiply_accumulates": record.multiply_accumulates}
            self._run.summary.update(scores | sizes | {f"paper/{key}": value for key, value in record.paper.items()})

    def finish(self, succeeded: bool) -> None:
        """Always called, or the next job of a sweep would log into this run."""
        if self._run is not None:
            with self._guarded():
                offline, records = self._run.offline, Path(self._run.dir).parent
                self._run.finish(exit_code=0 if succeeded else 1)
                if offline:
                    upload = f"wandb login; wandb sync {shlex.quote(str(records))}"
                    say(f"W&B recorded this run offline. To upload it: {upload}")
            self._run = None


def _netrc_login(url: str) -> bool:
    """Whether ``wandb login`` has stored a key for this server."""
    return import_module("requests.utils").get_netrc_auth(url) is not None
