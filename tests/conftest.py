import os

import pytest

from tests import layouts
from tests.commands import TINY_REGISTRATION, TINY_RESTORATION, run


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    """No test reads the developer's data, cache, settings or W&B login."""
    with pytest.MonkeyPatch.context() as patch:
        home = tmp_path_factory.mktemp("home")
        for name in [name for name in os.environ if name.startswith(("SSMLAB_", "WANDB_", "SLURM_"))]:
            patch.delenv(name)
        for name in ("SSMLAB_CACHE", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
            patch.setenv(name, str(home / name))
        patch.setenv("COLUMNS", "200")
        yield


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return layouts.photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def denoiser(tmp_path_factory, photos):
    """The folder of a finished restoration run."""
    folder = tmp_path_factory.mktemp("denoiser")
    run(*TINY_RESTORATION, "data=photos", f"data.root={photos}", f"run_dir={folder}", "optimizer.lr=0.02")
    return folder


@pytest.fixture(scope="session")
def registrar(tmp_path_factory):
    """The folder of a finished two-stage run."""
    folder = tmp_path_factory.mktemp("registrar")
    run(
        "model=mambareg_plus",
        "row=plus",
        *TINY_REGISTRATION,
        f"run_dir={folder}",
        "optimizer.lr=0.001",
        "test.refine=true",
    )
    return folder
