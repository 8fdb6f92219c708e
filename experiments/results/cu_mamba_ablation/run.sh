# CU-Mamba's blocks beside residual ones on synthetic Gaussian noise, and the same blocks from torch's own start.
set -eu
export OMP_NUM_THREADS=1
sweep() { python -m ssmlab.run -m experiment=cu_mamba_ablation_cpu seed=0,1,2 runs_dir=runs/cu_mamba_ablation "$@"; }

sweep row=residual,both
sweep row=both model.ssm_start=random name=both_random_start paper=null
ssmlab report runs/cu_mamba_ablation/cu_mamba_small-* --baseline residual -o experiments/results/cu_mamba_ablation
