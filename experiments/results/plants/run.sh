# MambaReg's Tables 1 and 2, small, on KOMATSUNA.
# For table.md the networks were trained side by side on an H100. All rows were scored on a CPU.
. experiments/results/common.sh

sweep() { train -m seed=0,1,2 data.test_pairs=2 "$@"; } # the whole test follows below
plus() {
    sweep model=mambareg_plus data=komatsuna data.batch_size=8 data.val_images=8 trainer.max_steps=700 \
        trainer.val_check_interval=700 "$@"
}
sweep experiment=mambareg_ablation_cpu row=voxelmorph,inmir,b1,b2,b3,b4,b5,b6,b6_no_recurrence
plus
plus name=plus_no_tracking data.track=false task.tracking_weight=0

pairs="data=komatsuna data.test_pairs=100"
models=$(ls -d "$runs"/mambareg_* | paste -sd, -)
runs=$runs/tests
train -m mode=test $pairs checkpoint="$models" trainer.accelerator=cpu
train mode=test $pairs checkpoint=multimodal
python -m experiments.benchmarks.elastix $pairs data.val_images=8 -o "$runs/fields"
train mode=test $pairs result_images="$runs/fields" name=elastix
report "$runs"/test-* --baseline B1
