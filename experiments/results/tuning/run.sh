# One-minute runs, compared on validation images alone. The first round changes one thing at a time.
set -eu
export OMP_NUM_THREADS=1
trial() { python -m ssmlab.run experiment=denoise_tuning_cpu runs_dir=runs/tuning "$@" > /dev/null; }

trial
trial optimizer._target_=torch.optim.AdamW optimizer.lr=0.004
trial optimizer.lr=0.016
trial task.epsilon=0.001
trial data.crop=16 data.batch_size=32
trial model.width=24
trial model.expand=1
trial 'model.depths=[1,1]'
trial model.block=residual
trial model.block=spatial
for window in 2 4 8; do trial model.channel_start=identity model.window=$window; done

narrow() { trial model.channel_start=identity model.expand=1 "$@"; }
narrow model.width=32
narrow model.width=32 optimizer.lr=0.016
narrow model.width=32 optimizer.lr=0.004 task.epsilon=0.001
narrow model.width=24 task.epsilon=0.001
narrow model.width=24 task.epsilon=0.001 data.crop=64 data.batch_size=2
narrow model.width=24 task.epsilon=0.001 schedule.shape=polynomial optimizer.weight_decay=0.1

best="model.width=24 model.channel_start=identity task.epsilon=0.03 schedule.shape=polynomial optimizer.weight_decay=0.1"
trial $best
trial $best 'model.depths=[1,2,2]'
trial $best model.window=8
trial $best model.window=8 model.head_start=edges

ssmlab report runs/tuning --split val -o experiments/results/tuning
