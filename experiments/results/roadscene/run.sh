# Registration of real visible and thermal scenes under synthetic deformations.
set -eu
export OMP_NUM_THREADS=1
python -m ssmlab.run -m experiment=roadscene_mambareg_cpu runs_dir=runs/roadscene
python -m ssmlab.run experiment=roadscene_cpu model.extractors=true model.head_mamba=bi runs_dir=runs/roadscene
python -m experiments.benchmarks.elastix runs/roadscene/mambareg_plus-* "$SSMLAB_DATA/roadscene" -o runs/roadscene/elastix
ssmlab report runs/roadscene/elastix runs/roadscene/mambareg_* -o experiments/results/roadscene
