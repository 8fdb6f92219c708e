# Small published networks beside ours on synthetic camera noise. Each count of steps takes about a minute of one core.
# The test set is every sixth photo of CBSD68.
set -eu
export OMP_NUM_THREADS=1
mkdir -p runs/cbsd12
printf '%s\n' "$SSMLAB_DATA"/cbsd68/*.png | awk 'NR % 6 == 1' | while read -r photo; do cp "$photo" runs/cbsd12; done
train() {
    python -m ssmlab.run -m experiment=equal_time_cpu data.root="$SSMLAB_DATA/clic" data.test_root=runs/cbsd12 \
        runs_dir=runs/baselines "$@"
}

train model=cu_mamba_small name=residual model.block=residual trainer.max_steps=560 seed=0,1,2
train model=cu_mamba_plus trainer.max_steps=720 seed=0,1,2
train model=nafnet_small trainer.max_steps=800
train model=restormer_small trainer.max_steps=390
train model=cu_mamba_small trainer.max_steps=300
ssmlab report runs/baselines --baseline residual -o experiments/results/baselines
