"""Train the built-in ``denoise`` model again, from the public photos of CLIC 2025.

    python -m experiments.built_in.denoise CLIC -o runs/denoise

CLIC is the folder clic2025 of github.com/imazen/codec-corpus. The result is DIR/denoise.safetensors, which the package
keeps in ssmlab/weights. After an interruption the same command resumes.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image

from ssmlab.store.model import MODEL_FILE

_NAMES = Path(__file__).with_name("denoise_photos.txt")  # how each photo's name begins


def write_reduced_photos(source: Path, folder: Path) -> None:
    """Halving, to 1024 px, averages away most of the noise that the photos had of their own.

    Two smaller copies hold denser detail. They are JPEG files, as most clean photos are.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name in _NAMES.read_text().split():
        if not (found := sorted(source.rglob(f"{name}*.png"))):
            sys.exit(f"{source} has no photo {name}*.png. Give the folder clic2025 of github.com/imazen/codec-corpus.")
        photo = Image.open(found[0]).convert("RGB")
        photo.thumbnail((1024, 1024), Image.Resampling.BOX)
        photo.save(folder / f"{name}_1024.png")
        for side in (720, 460):
            smaller = photo.copy()
            smaller.thumbnail((side, side), Image.Resampling.LANCZOS)
            smaller.save(folder / f"{name}_{side}.jpg", quality=95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clic", type=Path)
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True)
    parser.add_argument("settings", nargs="*", help="for both stages, such as data.batch_size=32")
    options = parser.parse_intermixed_args()
    write_reduced_photos(options.clic, options.output / "photos")
    stages = (
        ["experiment=built_in_denoise", "run_dir=first"],
        ["experiment=built_in_denoise_finish", "checkpoint=first", "run_dir=second"],
    )
    for stage in stages:
        command = [sys.executable, "-m", "ssmlab.run", *stage, "data.root=photos", *options.settings]
        if status := subprocess.run(command, cwd=options.output, check=False).returncode:
            sys.exit(status)
    print(shutil.copyfile(options.output / "second" / MODEL_FILE, options.output / "denoise.safetensors"))


if __name__ == "__main__":
    main()
