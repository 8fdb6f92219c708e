# MambaReg's Table 2, small, on RoadScene. It has no ROI mask, so B5 would equal B6.
set -eu
export OMP_NUM_THREADS=1
python -m ssmlab.run -m experiment=roadscene_b6_cpu row=b1,b2,b3,b4,b6,b6_no_recurrence paper=null runs_dir=runs/table_2
ssmlab report runs/table_2/mambareg_small-* --baseline B1 -o experiments/results/table_2
