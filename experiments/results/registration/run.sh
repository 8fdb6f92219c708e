# Registration with no training: real pairs with landmarks beside three peers, synthetic poses, moving leaves, large
# pairs, and scans in the network of the last step. They train on the 67 images that built_in_multimodal.yaml names.
. experiments/results/common.sh

python -m experiments.benchmarks.landmarks "$SSMLAB_DATA/landmarks" -o "$runs" > "$results/table.md"
python -m experiments.benchmarks.mirrored_landmarks "$SSMLAB_DATA/landmarks"
python -m experiments.benchmarks.alignment "$SSMLAB_DATA/roadscene" posed deformed unrelated
python -m experiments.benchmarks.moving_leaves "$SSMLAB_DATA/komatsuna"
python -m experiments.benchmarks.drift "$SSMLAB_DATA/series/drifting_cells.tif"
python -m experiments.benchmarks.large_pairs "$SSMLAB_DATA/clic"

mkdir -p "$runs/photos" && cp -r "$SSMLAB_DATA/clic" "$SSMLAB_DATA/free_photos" "$runs/photos"
train -m experiment=built_in_multimodal "data.root=$runs/photos" model.mamba=bi model.recurrence=true,false seed=0,1 \
    data.crop=128 data.batch_size=16 data.scenes_each=32 trainer.max_steps=1000
