# Registration of real visible and thermal scenes under synthetic deformations.
. experiments/results/common.sh

train experiment=roadscene_b6_cpu paper=null test.refine=true
train model=mambareg_plus data=roadscene trainer.max_steps=1000
report "$runs"/mambareg_*
