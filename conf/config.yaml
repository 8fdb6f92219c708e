# Later entries win: a benchmark's budget over the model, then a recipe, an experiment and the command line.
defaults:
  - _self_
  - trainer: default
  - logger: none
  - callbacks: null
  - data: ???
  - model: cu_mamba
  - optional budget: ${data}
  - optional recipe: ${model}_${data}
  - optional recipe/any_model: ${data}
  - scores: null
  - experiment: null
  - row: null
  - override hydra/job_logging: stdout

name: ${hydra:runtime.choices.model} # the run's row in a report
mode: train # train: train, then test the best checkpoint. test: only test `checkpoint`. estimate: only time it.
seed: 0
checkpoint: null # a run folder or model.safetensors: the model to test, or the weights to fine-tune
result_images: null # with mode=test, in place of a checkpoint: a folder of another method's images or fields
save_results: false # also write each test image's whole inputs and results into RUN/results
run_dir: null # by default <runs_dir>/<model>-<data>-<hash>
runs_dir: runs
scan: auto # or force cpu, triton, mamba_ssm, chunked or reference
paper: null # published figures to show beside this row, such as {psnr: 40.0}; the two papers' own are found for you
code_dir: null # import your own modules from this folder first, such as the copy in RUN/code
if_changed: stop # when your code or data has changed under an unfinished run: stop and ask, continue, or restart

test:
  _target_: ssmlab.tasks.Testing
  self_ensemble: false
  refine: false
  pictures: 4

hydra:
  searchpath:
    - file://${ssmlab_experiments:}
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${runs_dir}/sweeps/${oc.env:SSMLAB_SWEEP,sweep}
    subdir: jobs
  job_logging:
    root:
      level: WARNING
  job:
    chdir: false
  callbacks:
    report:
      _target_: ssmlab.runtime.sweep.SweepReport
      split: test # or val, in a sweep that tunes: then no job shows a test score
  help:
    app_name: ssmlab
    header: |
      Train or test a model: python -m ssmlab.run model=NAME data=NAME [key=value ...]
      Add model= and data= beside --help to see their settings.
