"""The flags that shape the model and its training."""

import dataclasses

from configs.architectures import ARCHITECTURES
from configs.backbones import BACKBONES
from configs.geometry import Geometry
from configs.option import Scope, option
from configs.recipes import RECIPES
from configs.size import Size
from plumbing.errors import UserError


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    recipe: str = option(
        "auto",
        "The networks, the optimiser and the rates, as one choice. Other flags change their own.",
        Scope.MODEL,
        choices=("auto", *RECIPES),
    )
    architecture: str = option("biggan", "The networks.", Scope.MODEL, choices=tuple(ARCHITECTURES))
    resolution: Size = option(
        Size(32, 32), "A side, or height x width. Default: the data's.", Scope.MODEL
    )
    train_resolution: int = option(
        0,
        "Where G can enlarge its pictures: train at this short side. 0: the full size.",
        minimum=0,
    )
    ch: int = option(64, "The width multiplier.", Scope.MODEL, minimum=1, maximum=512)
    shapes_ch: int = option(
        0,
        "For the pyramid: that of G's layers below 32 px. 0: --ch.",
        Scope.MODEL,
        minimum=0,
        maximum=512,
    )
    attention_resolution: int = option(
        0, "The short side at which G attends, and D (64 at most). 0: none.", Scope.MODEL, minimum=0
    )
    labels: str = option(
        "none",
        "What to condition on. Default: the data's classes, if it has any.",
        Scope.MODEL,
        choices=("classes", "attributes", "none"),
    )
    conditioning: str = option(
        "shared",
        "One label embedding and a split z, or a gain and bias for each class.",
        Scope.MODEL,
        choices=("shared", "per_class"),
    )
    embedding_size: int = option(
        128, "Width of the shared label embedding.", Scope.MODEL, minimum=1, maximum=4096
    )
    enlargement: str = option(
        "bilinear",
        "For the pyramid: how a picture is doubled before an octave adds to it.",
        Scope.MODEL,
        choices=("bilinear", "sharp"),
    )
    traits: int = option(
        0,
        "Entries of z that training ties to how real pictures differ.",
        Scope.MODEL,
        minimum=0,
        maximum=32,
    )
    discriminator: str = option(
        "biggan",
        "The architecture's own, one on the frozen features of --backbone, both, or the own one "
        "with small heads on those features.",
        Scope.MODEL,
        choices=("biggan", "projected", "both", "features"),
    )
    backbone: str = option(
        "resnet18", "A projected D's pretrained network.", Scope.MODEL, choices=tuple(BACKBONES)
    )
    backbone_dir: str = option(
        "", "A folder with the backbone's model.safetensors. Default: the Hugging Face Hub's."
    )
    backbone_resolution: int = option(
        0,
        "The short side at which the backbone sees images. 0: twice theirs, up to 224.",
        Scope.MODEL,
        minimum=0,
        maximum=1024,
    )
    d_conditioning: str = option(
        "projection",
        "How D uses the label: in its logit, or in ReACGAN's contrastive loss.",
        Scope.MODEL,
        choices=("projection", "d2dce"),
    )
    last_layer: str = option(
        "linear", "D's last layer: BigGAN's, or SAN's.", Scope.MODEL, choices=("linear", "san")
    )
    initializer: str = option(
        "orthogonal", "How weights start.", Scope.MODEL, choices=("orthogonal", "normal")
    )
    init_from: str = option(
        "",
        "What to fine-tune or import: RUN, RUN@CHECKPOINT, released weights, a release's name, or "
        "a safetensors export's folder or hf://OWNER/NAME.",
        Scope.MODEL,
    )

    @property
    def geometry(self) -> Geometry:
        return ARCHITECTURES[self.architecture].geometry_of(self.resolution)

    @property
    def trained_size(self) -> Size:
        sizes = ARCHITECTURES[self.architecture].trained_sizes(self.resolution)
        side = self.train_resolution or min(self.resolution)
        return max((size for size in sizes if min(size) <= side), default=sizes[0])

    @property
    def has_backbone(self) -> bool:
        return self.discriminator != "biggan"


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    train_steps: int = option(
        100_000, "The total of generator updates to reach.", minimum=1, maximum=2**31 - 1
    )
    train_kimg: float = option(
        0.0, "The total to reach, in thousands of real images.", Scope.CALL, minimum=0
    )
    train_hours: float = option(
        0.0,
        "The total as time, which the run plans its size and its steps to fill.",
        minimum=0,
        maximum=10_000,
    )
    batch_size: int = option(64, "Images in one update, over all replicas.", minimum=1)
    accumulation: int = option(
        1, "Passes that each update's batch is split into.", minimum=1, maximum=256
    )
    d_steps: int = option(1, "Discriminator updates per generator update.", minimum=1, maximum=15)
    loss: str = option("hinge", "The adversarial loss.", choices=("hinge", "relativistic"))
    d2dce_weight: float = option(0.5, "Weight of --d_conditioning=d2dce's loss.", minimum=0)
    reuse_fakes: bool = option(False, "One pass of G serves D's last update and its own.")
    optimizer: str = option(
        "adam",
        "muon gives kernels orthogonalised steps: in G instead of Adam's, and in D besides.",
        choices=("adam", "muon"),
    )
    g_lr: float = option(1e-4, "The generator's learning rate.", minimum=0)
    d_lr: float = option(4e-4, "The discriminator's learning rate.", minimum=0)
    adam_epsilon: float = option(1e-8, "Adam's epsilon. Its betas are 0 and 0.999.", minimum=1e-30)
    ema_decay: float = option(0.9999, "Decay of the generator's average.", minimum=0, maximum=1)
    ema_start: int = option(0, "The step until which the average is a copy.", minimum=0)
    ema_ramp: float = option(
        0.0,
        "Average over at most this share of the steps so far. 0: no limit.",
        minimum=0,
        maximum=1,
    )
    ortho_penalty: float = option(0.0, "Weight of G's orthogonal penalty.", minimum=0)
    mirror: bool = option(False, "Flip half of the real images left to right.")
    crop: str = option("auto", "How larger images are cut.", choices=("auto", "center", "random"))
    decoding: str = option(
        "upright",
        "Of encoded images. crop decodes only what the size needs, and upright also turns them as "
        "their EXIF says.",
        Scope.MODEL,
        choices=("whole", "crop", "upright"),
    )
    augment: tuple[str, ...] = option(
        (), "What varies D's images, or none.", choices=("color", "translation", "cutout", "shift")
    )
    ada_target: float = option(
        0.0,
        "Adapt --augment's probability to this (0.6 is usual). 0: always.",
        minimum=0,
        maximum=1,
    )
    ada_kimg: float = option(
        500.0, "Thousands of images in which that probability can go from 0 to 1.", minimum=0.001
    )
    lecam: float = option(0.0, "Weight of the LeCam regulariser.", minimum=0)
    lecam_start: int = option(1000, "The step at which LeCam comes on.", minimum=0)
    cr_real: float = option(0.0, "Weight of consistency on reals (CR).", minimum=0)
    cr_fake: float = option(0.0, "Weight of consistency on fakes (with --cr_real, bCR).", minimum=0)
    r1_gamma: float = option(0.0, "Weight of the R1 gradient penalty.", minimum=0)
    r2_gamma: float = option(0.0, "Weight of R2, the same penalty on fakes.", minimum=0)
    r1_interval: int = option(16, "Steps between R1 and R2 penalties.", minimum=1)
    freeze_d: int = option(0, "Discriminator blocks to keep fixed, from the image side.", minimum=0)
    form: str = option(
        "tuned", "How the same mathematics is computed.", choices=("tuned", "textbook")
    )
    rematerialize: bool = option(False, "Recompute activations, to fit a larger batch.")
    shard_state: bool = option(
        False, "Under jax, each device keeps and updates only a part of every large weight."
    )
    sum_precision: str = option(
        "float32",
        "In which TensorFlow's engines sum gradients across replicas.",
        choices=("float32", "bfloat16"),
    )
    iterations_per_loop: int = option(
        0, "Steps for each trip to the host. 0: about 10 s of them, or 1 s on a CPU.", minimum=0
    )
    save_summary_steps: int = option(100, "Steps between TensorBoard scalars.", minimum=1)
    save_checkpoints_steps: int = option(2000, "Steps between checkpoints.", minimum=1)
    save_checkpoints_minutes: float = option(
        0.0, "Also save when this long has passed since the last one. 0: never.", minimum=0
    )
    keep_checkpoint_max: int = option(
        5, "Checkpoints to keep, besides the best and the last healthy one. 0: all.", minimum=0
    )
    on_collapse: str = option(
        "warn", "What to do at a sign of collapse.", choices=("warn", "stop", "rollback")
    )
    max_rollbacks: int = option(3, "Rollbacks before the run gives up.", minimum=0)

    def pass_batch(self, replicas: int) -> int:
        """Images in one forward pass on one replica."""
        parts = replicas * self.accumulation
        size, extra = divmod(self.batch_size, parts)
        if extra:
            over = f"{replicas} replicas" if replicas > 1 else "1 replica"
            if self.accumulation > 1:
                over += f" x --accumulation={self.accumulation}"
            raise UserError(
                f"--batch_size={self.batch_size} does not split evenly over {over}. "
                f"Use a multiple of {parts}, such as {(size + 1) * parts}."
            )
        return size


@dataclasses.dataclass(frozen=True)
class StartOptions:
    new_classes: tuple[str, ...] = option(
        ("mean",),
        "Where a class that --init_from lacks starts: mean, random, one of the source's classes, "
        "or a list such as roses=daisy,mean.",
        Scope.MODEL,
    )
    d_warmup_steps: int = option(
        0, "The step until which only the discriminator learns.", minimum=0, maximum=2**31 - 1
    )
    freeze_g: bool = option(False, "Of G, train only the embeddings, gains and shifts.")
    z_chunk: int = option(
        20, "Entries of z for each of BigGAN's blocks.", Scope.MODEL, minimum=1, maximum=1024
    )
    norm_epsilon: float = option(
        1e-5, "What batch norm adds to a variance.", Scope.MODEL, minimum=1e-12, maximum=1
    )
