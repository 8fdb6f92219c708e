# CU-Mamba's Table IV, small, and then its last row with the Channel SSM's window and start of model=cu_mamba.
set -eu
export OMP_NUM_THREADS=1
sweep() { python -m ssmlab.run -m experiment=cu_mamba_ablation_cpu seed=0,1,2 runs_dir=runs/cu_mamba_ablation "$@"; }

sweep row=residual,spatial,channel,both
sweep row=both model.window=4 model.channel_start=random name=both_untuned paper=null
ssmlab report runs/cu_mamba_ablation/sweeps/* -o experiments/results/cu_mamba_ablation
