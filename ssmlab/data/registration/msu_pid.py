"""MSU-PID (Cruz et al., 2016), rebuilt into pairs as in section 4.1 of MambaReg. docs/data.md has our reading."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ssmlab.data.registration.plant_pairs import LeafLabels, PlantPair, PlantPairs, Time, pair_frames
from ssmlab.data.sources import ImageFile
from ssmlab.data.split_file import as_listed
from ssmlab.data.splits import hold_out
from ssmlab.errors import UserError
from ssmlab.io.files import is_image

_LABELS_FOR = {"rgb": ("label_rgb",), "ir": ("label_ir", "label_fmp"), "fmp": ("label_fmp",)}
_LAST_TRAINING_PLANT = 6  # the data set's own protocol


@dataclass(kw_only=True, eq=False)
class MSUPID(PlantPairs):
    """Arabidopsis in colour, infrared and fluorescence. Unlabelled pairs train, and labelled ones test.

    Args:
        moving, fixed: Two of ``rgb``, ``ir`` and ``fmp``.
        paper_split: Draw both from all plants, as the paper does. By default plants 1 to 6 train and the rest test.
        name_pattern: Matches a file's name up to its modality, with the groups ``plant``, ``day`` and ``hour``.
    """

    moving: str = "rgb"
    fixed: str = "ir"
    paper_split: bool = False
    name_pattern: str = r"plant_?(?P<plant>\d+)_day_?(?P<day>\d+)_hour_?(?P<hour>\d+)"

    title = "MSU-PID"
    folder_name = "msu_pid"
    layout = (
        "Images/Arabidopsis/plant_1_day_1_hour_9_{rgb,ir}.png and "
        "Labels/Arabidopsis/plant_1_day_1_hour_9_label_{rgb,fmp}.png, "
        "at any depth; `name_pattern` takes other names"
    )
    source = "http://cvlab.cse.msu.edu/multi-modality-imagery-database-msu-pid.html"
    steps = "Get the data set as that page says, and unpack the Arabidopsis images and their labels into one folder."

    def find_splits(self, training: bool) -> dict[str, list[PlantPair]]:
        if self.moving == self.fixed or not {self.moving, self.fixed} <= set(_LABELS_FOR):
            raise UserError(f"`moving` and `fixed` must be two of {', '.join(_LABELS_FOR)}.")
        if self.scene_pattern is not None:
            raise UserError(
                f"In {self.title} a scene is a plant, which `name_pattern` finds. Leave out `scene_pattern`."
            )
        pairs = [pair for plant, times in sorted(self._shots().items()) for pair in self._pairs(plant, times)]
        unlabelled, labelled = [p for p in pairs if p.fixed.labels is None], [p for p in pairs if p.fixed.labels]
        if not labelled:
            raise self.missing("gives no two labelled frames of one plant with the same number of leaves")
        self.notes.append(f"pools of {len(unlabelled)} unlabelled and {len(labelled)} labelled pairs{self.paper_pools}")
        if self.split_file is not None:
            return as_listed({"train": pairs}, Path(self.split_file).expanduser())
        if self.paper_split:
            self.notes.append("the paper's split: the test plants are also trained on, at other times")
            train = self.draw(unlabelled, self.train_pairs)
            drawn = set(train)
            val = [pair for pair in unlabelled if pair not in drawn]
        else:
            tested = {pair.scene for pair in labelled if int(pair.scene.split()[1]) > _LAST_TRAINING_PLANT}
            if not tested or tested >= {pair.scene for pair in unlabelled}:  # not the whole release
                tested = {pair.scene for pair in hold_out(labelled, 0.3, self.split_seed)[1]}
            labelled = [pair for pair in labelled if pair.scene in tested]
            train, val = hold_out([pair for pair in unlabelled if pair.scene not in tested], 0.1, self.split_seed)
            train = self.draw(train, self.train_pairs)
        return {"train": train, "val": self.draw(val, self.val_images), "test": self.draw(labelled, self.test_pairs)}

    @property
    def comparable(self) -> bool:
        """The paper scores 900 pairs of colour against infrared, at 128 px, drawn from all plants."""
        setting = self.moving, self.fixed, self.crop_size, len(self.splits["test"])
        return self.paper_split and not self.unofficial and setting == ("rgb", "ir", 128, 900)

    @property
    def paper_pools(self) -> str:
        return ", where the paper has 12275 and 1633"

    def _shots(self) -> dict[int, dict[Time, dict[str, Path]]]:
        """The files by plant, by (day, hour) and by suffix."""
        plants: dict[int, dict[Time, dict[str, Path]]] = defaultdict(lambda: defaultdict(dict))
        try:
            pattern = re.compile(f"(?:{self.name_pattern})_(?P<suffix>(label_)?(rgb|ir|fmp))", re.IGNORECASE)
            for path in self.files():
                folders = [part.lower() for part in path.relative_to(self.folder).parent.parts]
                if is_image(path) and "bean" not in folders and (match := pattern.fullmatch(path.stem)):
                    shot = plants[int(match["plant"])][int(match["day"]), int(match["hour"])]
                    if shot.setdefault(match["suffix"].lower(), path) != path:
                        raise UserError(
                            f"{path} and {shot[match['suffix'].lower()]} are one frame. Give a `root` with one copy."
                        )
        except (re.error, IndexError, ValueError) as error:
            raise UserError(
                f"`name_pattern` must be a regular expression with the numbers plant, day and hour: {error}"
            ) from error
        if not plants:
            raise self.missing()
        return plants

    def _pairs(self, plant: int, shots: dict[Time, dict[str, Path]]) -> list[PlantPair]:
        times = sorted(time for time, shot in shots.items() if self.moving in shot or self.fixed in shot)
        for time, (have, need) in itertools.product(times, ((self.moving, self.fixed), (self.fixed, self.moving))):
            if need not in shots[time]:
                raise UserError(f"{shots[time][have]} has no _{need} image beside it. Add that, or remove this one.")
        label_files = {
            time: [
                next((shots[time][s] for s in _LABELS_FOR[side] if s in shots[time]), None)
                for side in (self.moving, self.fixed)
            ]
            for time in times
        }
        labelled = {time: (LeafLabels(x), LeafLabels(y)) for time, (x, y) in label_files.items() if x and y}
        if not labelled:
            raise self.missing(f"has no frame of plant {plant} with labels for both {self.moving} and {self.fixed}")
        images = {time: tuple(ImageFile(shots[time][side]) for side in (self.moving, self.fixed)) for time in times}
        return pair_frames(f"plant_{plant}", f"plant {plant}", images, labelled)
