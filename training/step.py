"""The one training step, as a pure function of the state, a batch and the noise."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from configs.config import Config
from configs.data_description import DataDescription
from configs.hardware import Hardware
from input import channels_last
from model.forward import Forward
from model.gan import Gan, build_gan, from_pixels
from model.losses import orthogonal_gradient
from model.ops.form import Form, choose_form
from model.replicas import Replicas
from plumbing.machine import collector_paused
from training import state as keys
from training.layout import EMA, Normalized, Recording, State, layer_values, record
from training.noise import Noise
from training.objectives import Objectives, Pair
from training.optimizer import accumulate, blend, descend, global_norm

_STATISTICS = (
    "loss/discriminator",
    "loss/generator",
    "logits/real",
    "logits/fake",
    "logits/real_sign",
    "gradient_norm/discriminator",
    "gradient_norm/generator",
)
_MOMENTS_DECAY, _LECAM_DECAY, _ADA_INTERVAL = 0.9, 0.99, 4


class TrainStep:
    """`d_steps` discriminator updates, each on new reals, then one generator update."""

    def __init__(self, config: Config, gan: Gan, form: Form, rollbacks: int = 0):
        self.config, self.gan, self.form, self.rollbacks = config, gan, form, rollbacks
        self.image_shape = (*config.trained_size, gan.image_shape[2])  # Of the reals.
        self.layout = keys.StateLayout(gan, form.stacked)
        self.statistics = (*_STATISTICS, *([keys.ADA_PROBABILITY] if config.ada_target else []))

    @classmethod
    def on(
        cls, hardware: Hardware, config: Config, data: DataDescription, rollbacks: int = 0
    ) -> "TrainStep":
        return cls(config, build_gan(config, data), choose_form(config, hardware), rollbacks)

    def apply(
        self,
        variables: Mapping[str, tf.Variable],
        step: tf.Tensor,
        images: tf.Tensor,
        labels: tf.Tensor,
        replicas: Replicas,
    ) -> tf.Tensor:
        """Runs the step on `variables`. Returns `statistics` as a vector, once all is written."""
        state = {key: tf.convert_to_tensor(variable) for key, variable in variables.items()}
        noise = Noise(self.config.seed, self.rollbacks, step, replicas.index())
        after, statistics = self(state, images, labels, noise, replicas)
        # A step whose batch never came writes nothing.
        with tf.control_dependencies([tf.convert_to_tensor(step), labels]):
            writes = [
                variables[key].assign(value, read_value=False)
                for key, value in after.items()
                if value is not state[key]
            ]
        with tf.control_dependencies(writes):
            return tf.stack([statistics[name] for name in self.statistics])

    def __call__(
        self, state: State, images: tf.Tensor, labels: tf.Tensor, noise: Noise, replicas: Replicas
    ) -> tuple[State, State]:
        """Returns the next state and the statistics, both the same on every replica.

        Shapes: images uint8 [B, H, W, C] (or [B, C, H, W]) and labels float32 [B, K], where B is
        d_steps x this replica's share of the batch.
        """
        passes = [self.config.d_steps, self.config.accumulation, -1]
        images = tf.reshape(channels_last(images), [*passes, *self.image_shape])
        labels = tf.reshape(labels, [*passes, self.gan.label_size])
        return self.on_passes(state, images, labels, noise, replicas)

    @collector_paused()
    def on_passes(
        self, state: State, images: tf.Tensor, labels: tf.Tensor, noise: Noise, replicas: Replicas
    ) -> tuple[State, State]:
        """Shapes: images uint8 [d_steps, accumulation, B, H, W, C], and labels likewise."""
        config, all_images, all_labels = self.config, tf.unstack(images), tf.unstack(labels)
        update = _Update(self, dict(state), noise, replicas)
        reports = [
            update.discriminator(number, all_images[number], update.in_turn(all_labels[number]))
            for number in range(config.d_steps)
        ]
        statistics = {
            name: tf.add_n([report[name] for report in reports]) / len(reports)
            for name in reports[0]
        }
        own = config.d_steps - 1 if config.reuse_fakes else 0
        statistics |= update.generator(all_images[own], update.in_turn(all_labels[own]))
        if config.ada_target:
            statistics[keys.ADA_PROBABILITY] = update.ada(statistics["logits/real_sign"])
        return update.state, statistics


class _Update:
    """One step in progress. Each method replaces entries of `state`."""

    def __init__(self, step: TrainStep, state: State, noise: Noise, replicas: Replicas):
        self.config, self.gan, self.form = step.config, step.gan, step.form
        self.layout, self.state, self.noise, self.replicas = step.layout, state, noise, replicas
        # G does not change until the step ends, so one spectral norm serves all its passes.
        self.g = Normalized(self.layout.generator, state, replicas)
        self.state |= self.g.vectors
        self._kept: Recording | None = None  # G's pass for D's last update, if G's may use it.
        self._kept_sights: Pair | None = None  # And D's look at those fakes and their reals.

    def in_turn(self, labels: tf.Tensor) -> tf.Tensor:
        """Holds G's next pass back until D's last update is done, to need less memory at once."""
        with tf.control_dependencies(
            [self.state[stack.key] for stack in self.layout.discriminator]
        ):
            return tf.identity(labels)

    def discriminator(self, number: int, images: tf.Tensor, labels: tf.Tensor) -> State:
        """Shapes: images [passes, B, H, W, C], labels [passes, B, K]."""
        config = self.config
        d = Normalized(self.layout.discriminator, self.state, self.replicas)
        # Accumulation holds one pass at a time, so G's update then draws the same fakes again.
        is_kept = config.reuse_fakes and number + 1 == config.d_steps and config.accumulation == 1

        def one_pass(index: Any) -> tuple[State, State]:
            objectives = self._objectives(number, index)
            reals, own_labels = from_pixels(images[index]), labels[index]
            brief = objectives.brief(self._forward({}), reals, own_labels)
            if is_kept:
                self._kept = self._record_fakes(brief.z, own_labels)
                fakes = self._kept.output
            else:
                g = self._forward(self.g.values)
                fakes = self.gan.generator.in_training(g, brief.z, own_labels)
            sight = self._record_sight(objectives, fakes)
            if is_kept and self.gan.discriminator.looks_once:
                self._kept_sights = Pair(brief.sight, sight)
            both, sights = Pair(reals, fakes), Pair(brief.sight, sight.output)
            gradients, statistics = d.gradients(
                lambda values: objectives.discriminator_loss(
                    self._forward(values), both, sights, own_labels
                )
            )
            if config.r1_gamma or config.r2_gamma:
                gradients = self._add_penalties(gradients, d, objectives, both, own_labels)
            return gradients, statistics | brief.observed

        gradients, statistics = self._average(d, one_pass)
        self.state |= d.vectors
        with tf.name_scope("optimizer"):
            stacks = self.layout.discriminator
            self.state |= descend(config, self.form, self.state, stacks, gradients, config.d_lr)
        updates = tf.cast(self.noise.step, tf.float32) * config.d_steps + number + 1
        self.state |= self.gan.discriminator.follow(self.state, statistics, updates)
        statistics = {name: statistics[name] for name in _STATISTICS if name in statistics}
        if config.lecam:
            means = tf.stack([statistics["logits/real"], statistics["logits/fake"]])
            share = tf.where(self.noise.step < config.lecam_start, 1.0, 1 - _LECAM_DECAY)
            self.state[keys.LECAM_ANCHORS] = blend(self.state[keys.LECAM_ANCHORS], means, share)
        return statistics | {"gradient_norm/discriminator": global_norm(gradients)}

    def generator(self, images: tf.Tensor, labels: tf.Tensor) -> State:
        """Takes the batch of D's first update, or of its last if the fakes are to be the same."""
        config, state = self.config, self.state
        d_values, d_vectors = layer_values(self.layout.discriminator, state, self.replicas)

        def one_pass(index: Any) -> tuple[State, State]:
            objectives, own_labels = self._objectives(config.d_steps, index), labels[index]
            drawer = (
                self._objectives(config.d_steps - 1, index) if config.reuse_fakes else objectives
            )
            looker = drawer if self.gan.discriminator.looks_once else objectives
            d, reals = self._forward(d_values), from_pixels(images[index])
            if self._kept and self._kept_sights:
                fakes, (rivals, sight) = self._kept, self._kept_sights
            else:
                brief = drawer.brief(d, reals, own_labels)
                fakes = self._kept or self._record_fakes(brief.z, own_labels)
                sight = self._record_sight(looker, fakes.output)
                rivals = (brief if looker is drawer else looker.brief(d, reals, own_labels)).sight
            loss = record(
                lambda seen: (objectives.generator_loss(d, seen, own_labels, rivals), {}),
                sight.output,
            )
            gradients = fakes.way_back(sight.way_back(loss.way_back(None)))
            return gradients, {"loss/generator": loss.output, **fakes.statistics}

        gradients, results = self._average(self.g, one_pass)
        loss = results.pop("loss/generator")
        for path, moments in results.items():
            key = path + keys.MOMENTS
            state[key] = blend(state[key], moments, 1 - _MOMENTS_DECAY)
        for stack in self.layout.generator:
            if config.ortho_penalty and stack.like.role == "kernel" and stack.like.trained:
                gradients[stack.key] += config.ortho_penalty * orthogonal_gradient(state[stack.key])
        state |= d_vectors
        rate = config.g_lr
        if config.d_warmup_steps:
            rate = tf.where(self.noise.step < config.d_warmup_steps, 0.0, rate)
        with tf.name_scope("optimizer"):
            state |= descend(config, self.form, state, self.layout.generator, gradients, rate)
            share = self._newest_share()
            for key in gradients:
                state[key + EMA] = blend(state[key + EMA], state[key], share)
        return {"loss/generator": loss, "gradient_norm/generator": global_norm(gradients)}

    def ada(self, real_sign: tf.Tensor) -> tf.Tensor:
        """Moves the augmentation's probability so that D's mean sign on reals nears the target."""
        config, state = self.config, self.state
        due = tf.equal((tf.cast(self.noise.step, tf.int32) + 1) % _ADA_INTERVAL, 0)
        signs = state[keys.ADA_SIGNS] + real_sign
        stride = _ADA_INTERVAL * config.reals_per_step / (1000 * config.ada_kimg)
        change = tf.where(due, stride * tf.sign(signs / _ADA_INTERVAL - config.ada_target), 0.0)
        state[keys.ADA_PROBABILITY] = tf.clip_by_value(state[keys.ADA_PROBABILITY] + change, 0, 1)
        state[keys.ADA_SIGNS] = tf.where(due, 0.0, signs)
        return state[keys.ADA_PROBABILITY]

    def _newest_share(self) -> tf.Tensor:
        """Of this step's weights in G's average."""
        config, step = self.config, self.noise.step
        share = tf.where(step < config.ema_start, 1.0, 1 - config.ema_decay)
        if not config.ema_ramp:
            return share
        return tf.maximum(share, 1 / tf.maximum(config.ema_ramp * tf.cast(step, tf.float32), 1.0))

    def _record_fakes(self, z: tf.Tensor, labels: tf.Tensor) -> Recording:
        """Its statistics are the moments that G's batch norms saw."""

        def fakes_of(values: State) -> tuple[tf.Tensor, State]:
            g = self._forward(values)
            return self.gan.generator.in_training(g, z, labels), g.moments

        return self.g.record(fakes_of)

    def _record_sight(self, objectives: Objectives, fakes: tf.Tensor) -> Recording:
        return record(lambda x: (objectives.sight_of_fakes(self._forward({}), x), {}), fakes)

    def _add_penalties(
        self,
        gradients: State,
        d: Normalized,
        objectives: Objectives,
        images: Pair,
        labels: tf.Tensor,
    ) -> State:
        # The penalty differentiates D twice, which the form must allow.
        form = self.form.twice_differentiable()

        def penalties(values: State) -> tuple[tf.Tensor, State]:
            forward = Forward(values, form, frozen=self._frozen())
            return objectives.gradient_penalties(forward, images, labels), {}

        def with_penalty() -> State:
            extra, _ = d.gradients(penalties)
            return tf.nest.map_structure(tf.add, gradients, extra)

        due = tf.equal(tf.cast(self.noise.step, tf.int32) % self.config.r1_interval, 0)
        return tf.cond(due, with_penalty, lambda: gradients)

    def _average(
        self, network: Normalized, one_pass: Callable[[Any], tuple[State, State]]
    ) -> tuple[State, State]:
        """Gradients of the stacks, and statistics, as means over the global batch."""
        passes = self.config.accumulation
        gradients, results = accumulate(one_pass, passes, self.replicas.can_sum_in_loops)
        gradients = network.through_spectral_norm(gradients)
        parts = passes * self.replicas.count
        if parts == 1:
            return gradients, results
        if self.replicas.count > 1:
            dtype = self.config.sum_precision
            gradients = {key: tf.cast(gradient, dtype) for key, gradient in gradients.items()}
        totals = self.replicas.sum_nest((gradients, results))
        return tf.nest.map_structure(lambda total: tf.cast(total, tf.float32) / parts, totals)

    def _objectives(self, update: int, index: Any) -> Objectives:
        noise = self.noise.for_pass(update * self.config.accumulation + index)
        return Objectives(self.config, self.gan, self.state, noise)

    def _forward(self, values: State) -> Forward:
        return Forward(values, self.form, self.replicas, frozen=self._frozen())

    def _frozen(self) -> State:
        names = [*self.layout.frozen, *self.gan.discriminator.followed]
        return {name: self.state[name] for name in names}
