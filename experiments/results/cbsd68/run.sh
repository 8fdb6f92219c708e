# Synthetic, unclipped noise of 25/255 on CBSD68. The two short runs take about the same time.
set -eu
export OMP_NUM_THREADS=1
train() { python -m ssmlab.run runs_dir=runs/cbsd68 "data.test_root='$SSMLAB_DATA/cbsd68'" "$@"; }
short="model=cu_mamba_small data=photos data.polyu=true data.val_crop=256 trainer.val_check_interval=10000"

train experiment=denoise_cpu
python -m experiments.benchmarks.cbm3d photos "$SSMLAB_DATA/cbsd68" -o runs/cbsd68/cbm3d
train $short name=cu_mamba_short trainer.max_steps=700
train $short name=residual_short trainer.max_steps=1600 model.block=residual
ssmlab report runs/cbsd68 -o experiments/results/cbsd68
