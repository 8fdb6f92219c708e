# The first and last rows of CU-Mamba's Table IV for 1000 steps, with optimiser settings that helped both in trials.
set -eu
export OMP_NUM_THREADS=1
python -m ssmlab.run -m experiment=cu_mamba_ablation_cpu row=residual,both seed=0,1,2 runs_dir=runs/gaussian \
    trainer.max_steps=1000 trainer.val_check_interval=1000 optimizer.lr=0.01 +optimizer.momentum=0.85
ssmlab report runs/gaussian/cu_mamba_small-* --baseline residual -o experiments/results/gaussian
