# mambareg_plus on RoadScene, with its extractors and its Mamba layer, and with neither.
set -eu
export OMP_NUM_THREADS=1
python -m ssmlab.run -m experiment=mambareg_plus_ablation row=plus_neither,plus seed=0,1,2 runs_dir=runs/mambareg_plus
ssmlab report runs/mambareg_plus/mambareg_plus-* --baseline plus_neither -o experiments/results/mambareg_plus
