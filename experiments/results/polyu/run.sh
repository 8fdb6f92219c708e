# Real camera noise on PolyU's held-out subjects. The short runs start from nothing, and take about the same time.
# Run cbsd68/run.sh first: the fine-tuned model starts from its long run.
set -eu
export OMP_NUM_THREADS=1
train() { python -m ssmlab.run runs_dir=runs/polyu "$@"; }
long=$(dirname "$(grep -l '^name: cu_mamba_small' runs/cbsd68/*/config.yaml)")
short="experiment=polyu_cpu trainer.val_check_interval=10000"

python -m experiments.benchmarks.cbm3d polyu "$SSMLAB_DATA/polyu" -o runs/polyu/cbm3d
train experiment=polyu_finetune_cpu name=cu_mamba_finetuned checkpoint="$long"
train $short name=cu_mamba_short trainer.max_steps=450
train $short name=residual_short trainer.max_steps=1300 model.block=residual
train $short name=cu_mamba_short_random_head trainer.max_steps=450 model.head_start=random
ssmlab report runs/polyu -o experiments/results/polyu
