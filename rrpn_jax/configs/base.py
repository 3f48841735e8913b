"""Every config key, with its default. The presets build on this, and a key not here is an error."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    # A level function's registered name, and its fields.
    config.model = ConfigDict({"name": "compact"})
    # A preset, weights file or training directory to start from; empty initialises randomly.
    config.init = ""
    # A model, named likewise, whose frames and flows replace the ground truth of real examples.
    config.teacher = ""
    # Files for the model's fixed feature maps, and the VGG16 of LPIPS in the loss and in
    # validation. Empty downloads them from the Hugging Face hub.
    config.pretrained = ConfigDict({"context": "", "edges": "", "perceptual": ""})
    config.seed = 0
    config.steps = 20_000  # With stages, 0 takes as many as their epochs need.
    config.checkpoint_every = 1000
    config.log_every = 100
    config.profile_step = 0  # Writes a profiler trace of the five steps from this one; 0 does not.

    config.levels = 5
    # The fraction of samples that run at a random smaller depth, so that every depth works at test.
    config.random_depth_share = 0.25
    config.scan = False  # False trains through a Python loop over the same body.
    config.remat = False  # Makes the loop recompute each level for its gradient, as the scan does.
    # The type that networks compute in. "auto" is bfloat16 on accelerators and float32 on a CPU.
    config.dtype = "auto"
    config.matmul_precision = "default"  # Of float32 products: "default", "high" or "highest".
    config.deterministic = False  # Makes a GPU repeat bit for bit. A CPU always does.
    # Gradients are accumulated over parts of this many samples, across all devices; 0 is the batch.
    config.microbatch = 0
    # Above 0, such as 0.999, the saved weights are an exponential moving average.
    config.average_decay = 0.0

    config.mesh = mesh = ConfigDict()
    mesh.devices = 0  # To use in a single process; 0 is the most that divide the batch.
    mesh.shards = 1  # Parameters and optimiser state are split over groups of this many devices.

    config.data = data = ConfigDict()
    data.prepared = ""  # A set from `rrpn prepare`,
    data.clips = ""  # or a directory of videos.
    data.stills = ""  # A directory of photographs for generated scenes; empty uses noise.
    data.crop = 256
    # These two make the batch, across all devices.
    data.real_per_batch = 20
    data.scenes_per_batch = 12
    # "layers" draws large moving layers. "hard" adds small objects, fences, text and overlays, and
    # provides the motion at both end frames.
    data.scene_style = "layers"
    data.max_speed = 128.0  # Of generated scenes, in pixels from first to last.
    data.pan_share = 0.0  # Of real examples, which get a camera's pan of 2 to 64 pixels added.
    data.cartoon_share = 0.0  # Of textures, which become a few flat colours with lettering.
    # "flips" flips and reverses time. "full" also transposes, and changes light and noise.
    data.augmentation = "full"
    # The crops of clips and the textures in memory (5 GB here), and the steps until fresh ones.
    data.pool_triplets = 8192
    data.pool_textures = 512
    data.pool_steps = 1500
    data.workers = 8  # Threads in each process that read a prepared set.

    config.validation = validation = ConfigDict()
    # Anything that `rrpn evaluate` reads; empty is data.prepared, if it has a validation split.
    validation.data = ""
    # Empty is "validation" for a prepared set, and otherwise what `rrpn evaluate` scores.
    validation.split = ""
    validation.every = 5000  # Steps between scores, which the last step gets too; 0 is never.
    validation.samples = 256  # The most to score, spread evenly over the set.
    validation.metric = "psnr"  # Selects the best checkpoint. Or "lpips" or "resnet".

    config.loss = loss = ConfigDict()
    loss.name = "log_huber"  # Or "matching", for that model, or "paper", for equations 5-9.
    # For "log_huber" and "matching":
    loss.huber_delta = 0.03  # Errors of intensity count squared below this, linearly above.
    loss.level_weight = 0.5  # Of the levels' own frames, against 1 for the finished frame.
    loss.flow_weight = 0.5  # Of the levels' flows, where the true flow is known.
    # For "matching":
    loss.perceptual_weight = 2.5  # Of the log of each finished frame's LPIPS; 0 needs no VGG16.
    # For "paper":
    loss.smoothness_weight = 0.01
    # Added to any of them:
    loss.census_weight = 0.0  # Of the census distance between the finished frame and the true one.
    # Of the gap between the motion and that of the swapped frames. It doubles a step's time.
    loss.consistency_weight = 0.0

    config.optimiser = optimiser = ConfigDict()
    optimiser.name = "muon"  # Muon for kernels and Adam for the rest, or "adam".
    # "linear" falls to zero over the run. "stages" follows `config.stages`.
    optimiser.schedule = "linear"
    optimiser.learning_rate = 2e-3
    optimiser.warmup_steps = 100
    optimiser.weight_decay = 0.03
    optimiser.max_gradient_norm = 5.0  # 0 does not clip.

    # If `config.steps` is set, the epochs are stretched or shrunk alike to fill it.
    config.stages = stages = ConfigDict()
    stages.pyramid_epochs = 30.0
    stages.refinement_epochs = 15.0  # With the pyramid frozen.
    stages.joint_epochs = 15.0
    stages.joint_rate_factor = 0.1
    stages.decay_epochs = 15.0  # Within a stage, the rate falls tenfold after each this many.
    return config
