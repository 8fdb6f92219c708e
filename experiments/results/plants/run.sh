# MambaReg's Tables 1 and 2, small, on KOMATSUNA. The networks in table.md were trained on an H100, side by side.
. experiments/results/common.sh

train -m experiment=mambareg_ablation_cpu seed=0,1,2 row=voxelmorph,inmir,b1,b2,b3,b4,b5,b6,b6_no_recurrence

pairs="data=komatsuna data.test_pairs=100"
plus() {
    train -m model=mambareg_plus $pairs data.batch_size=8 data.val_images=8 trainer.max_steps=700 \
        trainer.val_check_interval=700 seed=0,1,2 "$@"
}
plus
plus name=plus_no_tracking data.track=false task.tracking_weight=0

train mode=test $pairs checkpoint=multimodal
python -m experiments.benchmarks.elastix $pairs data.val_images=8 -o "$runs/fields"
train mode=test $pairs result_images="$runs/fields" name=elastix
report $(ls -d "$runs"/*-komatsuna-* | grep -v /ag_net-) --baseline B1
