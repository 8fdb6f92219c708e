# cu_mamba_plus beside the residual U-Net on synthetic motion blur. Each count of steps takes about two minutes of one core.
# The test set is every sixth photo of CBSD68.
set -eu
export OMP_NUM_THREADS=1
mkdir -p runs/cbsd12
printf '%s\n' "$SSMLAB_DATA"/cbsd68/*.png | awk 'NR % 6 == 1' | while read -r photo; do cp "$photo" runs/cbsd12; done
train() {
    python -m ssmlab.run -m experiment=equal_time_blur_cpu data.root="$SSMLAB_DATA/clic" data.test_root=runs/cbsd12 \
        runs_dir=runs/blur seed=0,1,2 "$@"
}

train model=cu_mamba_small name=residual model.block=residual trainer.max_steps=1100
train model=cu_mamba_plus trainer.max_steps=1450
ssmlab report runs/blur --baseline residual -o experiments/results/blur
