# cu_mamba_plus with scans, beside its control, on synthetic banding. The test set is every sixth photo of CBSD68.
set -eu
export OMP_NUM_THREADS=1
mkdir -p runs/cbsd12
printf '%s\n' "$SSMLAB_DATA"/cbsd68/*.png | awk 'NR % 6 == 1' | while read -r photo; do cp "$photo" runs/cbsd12; done
python -m ssmlab.run -m experiment=cu_mamba_plus_banding_cpu data.root="$SSMLAB_DATA/clic" data.test_root=runs/cbsd12 \
    runs_dir=runs/plus_banding seed=0,1,2
ssmlab report runs/plus_banding/cu_mamba_plus-* -o experiments/results/plus_banding
