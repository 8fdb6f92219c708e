_target_: ssmlab.runtime.wandb_mirror.WandbMirror
project: ssmlab
entity: null
group: ${oc.env:SSMLAB_SWEEP,null}
tags: []
mode: auto # online with a login, offline without; or online, offline
