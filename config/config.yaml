# Every setting, with those in the folders beside this file.
# An experiment is a change to these values. A run that changes nothing is `experiment=smoke`.
defaults:
  - _self_
  - stochastic: smoke
  - serving: smoke
  - prefix_cache: smoke
  - pilot: smoke
  - experiment: null

study:
  id: own  # The start of its name.
  experiment: own  # Its experiment in MLflow.
  smoke: false  # true: labelled as a smoke test everywhere, and never says go.
  minutes: 15  # For a whole server study, starts included. null: every step at its full size.

seed: 0  # Of the splits, the samples and the training.
results_dir: results  # It can be moved, and many studies can share it.
threads: null  # For model work. null: every physical core.
machine: null  # The label of the machine that will run timed jobs. null: this one.
set_aside: []  # Attempts, as job/key/number, whose faults no longer stand.
subject: null  # A class of your own to measure, in place of our engine or a server.

target:
  model: HuggingFaceTB/SmolLM2-135M-Instruct  # A hub id or a folder.
  revision: null  # null: the commit in revisions.yaml, or else main, resolved once.
  engine: auto  # auto, fused or transformers
  device: cpu  # Or cuda.
  dtype: float32  # float32, bfloat16, float16 or float64

workload:
  path: null  # Your prompt file. null: the prompts in data/.
  shipped: [copy, edit, continue, open]  # The strata that are taken from those.
  fields: {}  # Other column names, as +workload.fields.prompt=question
  encoding: null  # null: UTF-8, UTF-16, UTF-32 or Windows-1252, whichever it is.
  unreadable: skip  # Count a record that holds no request, and go on; or refuse.
  template: auto  # none: every prompt is already rendered.
  template_arguments: {}  # As workload.template_arguments.enable_thinking=false
  date: "2026-01-01"  # What a chat template is told that today is.
  by_length: true  # Give a file without categories strata by input and output length.
  later_turns: 0  # Of a record's `turns`, so many after the first are timed too.
  rights: null  # The terms of your prompts, kept in the evidence.
  train_documents: 8  # For each stratum: to warm servers up, and to teach drafters.
  tune_documents: 5  # For each stratum: to choose an arm.
  test_documents: null  # null: 128 in all, by the strata's shares, and at least 16 of each.
  max_prompt_tokens: null  # null: a server's context, and 2048 on our own engine.
  overlong: null  # refuse or skip. null: skip for a server, which turns them away too.

# With workload.path, these four apply only if you set them. Otherwise each request keeps its own,
# and what it leaves out is up to the server, or to the checkpoint.
decoding:
  max_new_tokens: 64  # The budget of an output.
  temperature: 0.0  # Above 0 samples, and needs the stochastic gate.
  top_k: null  # null: the checkpoint's own, if it has one.
  top_p: null  # The same for top-p.
  lenience: 0.0  # Above 0 accepts more drafts, and only approximates the target's law.
  from_log: null  # Each request's own settings to use. null: all that you do not set here.
  prompt_reuse: null  # Use the cache of an earlier request's prefix. null: on a server only.
  prompt_reuse_mb: 1024  # The most that our own engine keeps for that.

verifier:
  prompts: 3  # On which the gate of our engine runs its fixtures.
  max_new_tokens: 24  # Of each output there.
  max_draft: 16  # The widest draft that may be timed.
  allow_near_ties: null  # Pass tokens that rounding changed. null: in 16 bits only.
  noise_multiple: 3.0  # The limits on rounding are this times the reference's largest noise.
  ceiling: 2.0  # With a limit above this, in nats, the gate cannot tell.

costs:
  contexts: [256, 512]  # The lengths at which a pass of our engine is timed.
  batches: [4]  # Batch sizes besides 1.
  repeats: 5  # Timings of each pass.

# Each entry is swept at its `caps` (default 2, 4, 8, 16), and may set `tau` and `adaptive`.
# Other keys go to the class. null switches an entry off.
drafters:
  lookup:
    _target_: draftgate.drafters.lookup.PromptLookup
  suffix:
    _target_: draftgate.drafters.suffix.SuffixLookup
  ngram:
    _target_: draftgate.drafters.ngram.NgramDrafter
  recycling:
    _target_: draftgate.drafters.recycling.TokenRecycling
    caps: [8]
  auto:  # Needs no files, and chooses its width each round.
    _target_: draftgate.drafters.auto.Auto
    responses: null
    adaptive: true
    floor: 0
    caps: [8, 16]
  auto_ngram:  # The same with n-grams.
    _target_: draftgate.drafters.auto.Auto
    adaptive: true
    floor: 0
    caps: [16]
  assistant:
    _target_: draftgate.drafters.assistant.Assistant
    model: null  # A smaller model with the same tokenizer. null: off.
    revision: null
    tau: 0.0
    caps: [2, 4]
  auto_assistant:  # auto_ngram and such a model, in one tree.
    _target_: draftgate.drafters.auto_assistant.AutoAssistant
    model: null
    revision: null
    adaptive: true
    caps: [16]
  eagle3:
    _target_: draftgate.drafters.eagle3.Eagle3
    model: null  # A published EAGLE-3 head for the target: a hub id or a folder. null: off.
    revision: null
    any_target: false  # true: take a head that names another target.
    adaptive: true
    caps: [4, 16]
  auto_eagle3:  # auto_ngram and such a head, in one tree.
    _target_: draftgate.drafters.eagle3.AutoEagle3
    model: null
    revision: null
    any_target: false
    adaptive: true
    caps: [16]

responses:  # Your logged responses, as more text for the n-grams.
  path: null  # A file of them.
  field: response  # Where a record has its response.

timing:
  documents: 8  # Of each stratum's test documents, the baseline times this many. null: all.
  finalists: 1  # The best drafters of each stratum, each at its best cap. null: all.
  subsample: 8  # Prompts, over all strata, that also get repeats and controls. null: all.
  repeats: 2  # On the subsample.
  every_cap: []  # Drafters that are timed there at each of their caps.
  generate_subsample: 2  # Of those, the prompts on which the framework's generate is timed.
  generate_repeats: 1
  warmups: 1  # Calls of each arm, after a cold one.

statistics:
  confidence: 0.95  # Of every interval.
  resamples: 4000  # Of a bootstrap.

decision:
  min_speedup: 1.05  # Serve if the whole interval is at or above this.
  min_headroom: 1.25  # Run a pilot if a perfect drafter would beat the best free one by this.
  max_contention: 0.25  # Cores or GPUs that others may keep busy during a valid timing.
  max_minutes: null  # Of requests after the first look. null: what study.minutes leaves, or 6.
  strata_minutes: 0.75  # Of those, the most for open strata once the answer is settled.
  clients: 4  # In the check under load. null: no check.
  schedules: 4  # Of that check, each of two requests a client.
  load_requests: 256  # At each of a server's loads, if there is time. 0: closed loops alone.
  replicas: 1  # The servers that shared the log's requests.
  slo:  # Capacity is the highest rate that keeps these limits, in seconds.
    request_p95_s: null
    first_token_p95_s: null
    token_gap_p95_s: null
  price_per_hour: null  # Of one server, for the cost of a million tokens.

server:  # Measure a server in place of our own engine.
  dialect: null  # llama.cpp, vllm, sglang or openai
  ordinary:  # One of the two.
    command: null  # We start and stop it. {port} stands for its port.
    url: null  # It is already running.
    remembers: null  # It may keep something of a request. null: judge by its flags.
  directory: null  # Where commands start. null: here, or beside the --configfile that has them.
  arms: {}  # By name, each with a command, a url, flags to add, a model, or request fields.
  presets: null  # The dialect's own arms. With no arm and no preset, the best flags are searched.
  draft_model: null  # A smaller model or a trained head, or a list of them.
  model: null  # Its name there, if the server has several.
  pilot: null  # go_no_go trains a head for it, from target.model. null: if you name that.
  local_tokenizer: false  # true: encode with target.model, and allow our own engine's stages.
  together: null  # All servers run at once. null: if they fit in memory.
  block: null  # Otherwise each answers this many prompts in turn. null: with the fewest starts.
  warm_requests: 6  # Of the train split, sent to each server before it is timed.
  clients: [2]  # Loads to try besides decision.clients.
  api_key_env: DRAFTGATE_API_KEY  # The variable that holds the key, if one is needed.
  start_timeout_s: 600  # For a server to become ready.
  timeout_s: 120  # For a whole reply, or for the next text of a stream.
  max_output_tokens: 8192  # We hang up on an output that runs on so long, at four letters a token.
  retries: 3  # Of a request that met a passing fault.
  gate:
    prompts: 4  # Usual requests, besides those with a feature or an extreme size.
    max_new_tokens: 48  # Of the gate's own requests and draws.
    noise_samples: 24  # Positions at which the ordinary server's noise is measured.
    noise_multiple: 2.0  # The limit on rounding is this times the largest noise.
    floor: 0.05  # The lowest limit, in nats.
    ceiling: 2.0  # The highest limit. If the noise often needs more, the gate cannot tell.
    draws: 64  # If any request samples: outputs of each server, for the test of their law.
    alpha: 0.01  # The chance that the study's statistical tests fail some exact arm.

report:
  include_private: false  # Prompts, outputs and token ids, in the report and in MLflow.
