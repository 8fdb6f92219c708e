# Registration of real visible and thermal scenes under synthetic deformations.
. experiments/results/common.sh

# The paper's network works at its own 128 px, on the same share of a scene as mambareg_plus sees.
train -m model=mambareg_small data=roadscene row=b1,b6 paper=null data.size=128 'data.crop=[48,72]' \
    trainer.max_steps=1500 trainer.val_check_interval=500 test.refine=true
train model=mambareg_plus data=roadscene model.extractors=true model.head_mamba=bi trainer.max_steps=1500
python -m experiments.benchmarks.elastix data=roadscene -o "$runs/fields" --bsplines "$runs"/mambareg_plus-*
train mode=test data=roadscene result_images="$runs/fields" name=elastix run_dir="$runs/elastix"
report "$runs/elastix" "$runs"/mambareg_*
