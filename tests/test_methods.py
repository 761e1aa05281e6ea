"""The four representation losses: their values, their gradients, and what they leave alone."""

import importlib

import numpy as np
import pytest
import torch
from training import VARIANTS, checkpoint, logged, parse, train

import ppo
import ppo_pvp
import ppo_simsiam
import ppo_spr
import ppo_vae
from oli.env import Env

WIDTHS = {"actor": 7, "critic": 9, "privileged": 3}
N = 10
CLASSES = {"ppo_pvp": "PvP", "ppo_simsiam": "SimSiam", "ppo_spr": "SPR", "ppo_vae": "VAE"}
PROPRIOCEPTIVE = torch.arange(9) >= 3


def setup(module, flags=""):
    torch.manual_seed(0)
    args = parse(module.__name__, f"--encoder 6 5 --no-layer-norm {flags}")
    obs = {name: torch.randn(N, width) for name, width in WIDTHS.items()}
    agent = module.Agent(obs, 2, args)
    latents = {name: getattr(agent, name).encoder(obs[name]) for name in ("actor", "critic")}
    return args, agent, obs, latents


def stream():
    return torch.Generator().manual_seed(1)


def array(x):
    return x.detach().double().numpy()


def forward(layers, x):
    """A network's layers, in NumPy."""
    for layer in layers:
        if isinstance(layer, torch.nn.Linear):
            x = x @ array(layer.weight).T + (0 if layer.bias is None else array(layer.bias))
        elif isinstance(layer, torch.nn.BatchNorm1d):
            x = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * array(layer.weight) + array(layer.bias)
        else:
            x = np.where(x > 0, x, np.expm1(x) if isinstance(layer, torch.nn.ELU) else 0)
    return x


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def crossed_cosines(a, b, predictor):
    return (
        -(unit(forward(predictor, a)) * unit(b) + unit(forward(predictor, b)) * unit(a))
        .sum(1)
        .mean()
    )


def trained_by(loss, agent, srl):
    """The networks, or parts of them, that the loss has a gradient for."""
    loss.backward()
    named = [*agent.named_parameters(), *srl.named_parameters()]
    return {
        ".".join(name.split(".")[: 1 + name.startswith(("actor", "critic"))])
        for name, p in named
        if p.grad is not None
    }


@pytest.mark.parametrize("target", ["policy", "value"])
def test_pvp(target):
    args, agent, obs, latents = setup(ppo_pvp, f"--srl-target {target}")
    srl = ppo_pvp.PvP(obs, PROPRIOCEPTIVE, args)
    share = {name: x[:6] for name, x in obs.items()}
    logs = srl(agent, share, latents["actor"][:6], latents["critic"][:6])
    if target == "policy":  # the paper's encoder: one first layer on the concatenated state
        first = agent.actor.encoder[0]
        state = array(torch.cat([obs["actor"], obs["privileged"]], dim=1))[:6]
        weight = array(torch.cat([first.weight, srl.privileged.weight], dim=1))
        keep = np.arange(10) < 7
        z, masked = (
            forward(agent.actor.encoder[1:], s @ weight.T + array(first.bias))
            for s in (state, state * keep)
        )
    else:
        state = array(obs["critic"])[:6]
        z, masked = (
            forward(agent.critic.encoder, s) for s in (state, state * PROPRIOCEPTIVE.numpy())
        )
    assert logs["srl/loss"].item() == pytest.approx(
        crossed_cosines(z, masked, srl.predictor), abs=1e-5
    )
    assert logs["srl/view_gap"].item() == pytest.approx(
        np.linalg.norm(z - masked) / np.linalg.norm(z - z.mean(0)), 1e-4
    )
    expected = {"actor.encoder", "privileged"} if target == "policy" else {"critic.encoder"}
    assert trained_by(logs["srl/loss"], agent, srl) == expected | {"predictor"}


@pytest.mark.parametrize(("target", "side"), [("policy", "actor"), ("value", "critic")])
def test_simsiam(target, side):
    args, agent, obs, latents = setup(ppo_simsiam, f"--srl-target {target}")
    srl = ppo_simsiam.SimSiam(args)
    x = obs[side]
    loss = srl(getattr(agent, side).encoder, x, latents[side], stream())
    kept = torch.rand(x.shape, generator=stream()) > 0.1
    z1, z2 = (forward(getattr(agent, side).encoder, array(view)) for view in (x * kept, x))
    assert loss.item() == pytest.approx(crossed_cosines(z1, z2, srl.predictor) / 2, abs=1e-5)
    assert trained_by(loss, agent, srl) == {f"{side}.encoder", "predictor"}


@pytest.mark.parametrize("loss", [ppo_pvp.pvp_loss, ppo_simsiam.simsiam_loss])
def test_no_gradient_reaches_a_latent_as_a_target(loss):
    a, b = (torch.randn(4, 3, requires_grad=True) for _ in range(2))
    loss(
        a, b, lambda z: 0 * z + torch.tensor([1.0, 2, 3])
    ).backward()  # this predictor passes none back
    assert not a.grad.any() and not b.grad.any()
    loss(a, b, lambda z: z).backward()
    assert a.grad.any() and b.grad.any()


@pytest.mark.parametrize(("target", "side"), [("policy", "actor"), ("value", "critic")])
def test_vae(target, side):
    args, agent, obs, latents = setup(ppo_vae, f"--srl-target {target}")
    srl = ppo_vae.VAE(WIDTHS[side], args)
    loss = srl(obs[side], latents[side], stream())
    z = array(latents[side])
    mean = forward([srl.mean], z)
    std = np.exp(forward([srl.log_variance], z)) ** 0.5
    rebuilt = forward(srl.decoder, mean + std * array(torch.randn(z.shape, generator=stream())))
    kl = (-np.log(std) + (std**2 + mean**2) / 2 - 0.5).sum(1).mean()
    assert loss.item() == pytest.approx(
        ((rebuilt - array(obs[side])) ** 2).mean() + 0.1 * kl, abs=1e-5
    )
    assert trained_by(loss, agent, srl) == {f"{side}.encoder", "mean", "log_variance", "decoder"}


@pytest.mark.parametrize("average", [False, True])
def test_spr(average):
    args, agent, _, _ = setup(
        ppo_spr, "--srl-horizon 3 --srl-ema 0.75" + " --srl-average" * average
    )
    encoder = agent.actor.encoder
    srl = ppo_spr.SPR(encoder, 2, args)
    before = [array(p) for p in srl.target.parameters()]
    with torch.no_grad():
        for p in (*encoder.parameters(), *srl.projector.parameters()):
            p += 0.4
    srl.follow(encoder)
    for old, new in zip(before, srl.target.parameters(), strict=True):
        np.testing.assert_allclose(array(new), old + 0.1, atol=1e-6)

    x = torch.randn(4, N, 7)
    actions = torch.randn(3, N, 2)
    whole = torch.arange(N) % 3 > 0
    loss = srl(encoder, x, actions, whole)
    z = forward(encoder, array(x[0]))
    total = 0
    for k in range(3):
        z = forward(srl.transition, np.concatenate([z, array(actions[k])], axis=1))
        target = forward([*srl.target[0], srl.target[1]], array(x[k + 1]))
        total += ((unit(forward([srl.projector, *srl.predictor], z)) - unit(target)) ** 2).sum(1)
    assert loss.item() == pytest.approx(total[whole].mean() / (3 if average else 1), abs=1e-5)
    assert trained_by(loss, agent, srl) == {"actor.encoder", "transition", "projector", "predictor"}


@pytest.mark.parametrize("seed", range(5))
def test_spr_keeps_exactly_the_windows_that_lie_in_one_episode(seed):
    torch.manual_seed(seed)
    done = (torch.rand(12, 5) < 0.15).float()
    horizon = 1 + seed
    tags = torch.stack(
        [
            done.cumsum(0) - done,
            *torch.meshgrid(torch.arange(12.0), torch.arange(5.0), indexing="ij"),
        ],
        -1,
    )
    rows, whole = ppo_spr.windows(torch.arange(60), done, horizon)
    x = tags.view(60, 3)[rows]  # each sample's episode, time and environment
    expected = [
        t + horizon < 12 and tags[t, w, 0] == tags[t + horizon, w, 0]
        for t in range(12)
        for w in range(5)
    ]
    assert whole.tolist() == expected
    assert ((x[1:] - x[:-1])[:, whole] == torch.tensor([0, 1, 0])).all()


@pytest.mark.parametrize("module", [ppo_simsiam, ppo_spr])
def test_the_four_augmentations(module):
    x = torch.ones(2000, 50)
    mask, noise, scale, identity = (
        module.augment(x, kind, stream()) for kind in ("mask", "noise", "scale", "identity")
    )
    assert mask.unique().tolist() == [0, 1] and mask.mean() == pytest.approx(0.9, abs=0.01)
    assert [noise.mean(), noise.std(), scale.min(), scale.max()] == pytest.approx(
        [1, 1, 0.6, 1.2], abs=0.01
    )
    assert (scale == scale[:, :1]).all() and torch.equal(identity, x)


@pytest.mark.parametrize("script", VARIANTS)
def test_with_no_weight_a_variant_is_ppo(tmp_path, script):
    train("ppo", tmp_path / "ppo", iterations=3)
    train(script, tmp_path / "variant", "--srl-coef 0", iterations=3)
    assert (tmp_path / "ppo/policy.onnx").read_bytes() == (
        tmp_path / "variant/policy.onnx"
    ).read_bytes()


@pytest.mark.parametrize("script", VARIANTS)
def test_runs_are_paired_by_seed(tmp_path, monkeypatch, script):
    seen = []
    for name in ("ppo", script):
        module = importlib.import_module(name)
        first = {}

        def spy(mean, log_std, value, mb, args, loss=module.ppo_loss, first=first):
            first.setdefault("all", (mean, value, mb))
            return loss(mean, log_std, value, mb, args)

        monkeypatch.setattr(module, "ppo_loss", spy)
        run = train(name, tmp_path / name, iterations=1)
        seen.append((first, run.env.state_dict(), torch.get_rng_state()))
    torch.testing.assert_close(*seen, rtol=0, atol=0)
    assert (tmp_path / "ppo/policy.onnx").read_bytes() != (
        tmp_path / script / "policy.onnx"
    ).read_bytes()


@pytest.mark.parametrize("script", VARIANTS)
def test_which_iterations_and_samples_carry_the_loss(tmp_path, monkeypatch, script):
    module = importlib.import_module(script)
    calls = []
    method = getattr(module, CLASSES[script])
    ppo_loss = module.ppo_loss

    def build(*args):
        srl = method(*args)
        last = (srl.decoder if script == "ppo_vae" else srl.predictor)[-1]
        last.register_forward_hook(lambda layer, inputs, output: calls[-1].add(output.shape[-2]))
        return srl

    monkeypatch.setattr(module, CLASSES[script], build)
    monkeypatch.setattr(module, "ppo_loss", lambda *args: calls.append(set()) or ppo_loss(*args))
    train(script, tmp_path, "--srl-interval 3 --srl-data-proportion 0.25", iterations=5)
    on = [{8}] * 4
    off = [set()] * 4  # of 32 samples, in each of an iteration's four minibatches
    assert calls == on + off + off + on + off and len(logged(tmp_path, "srl/loss")) == 2
    steps = {int(state["step"]) for state in checkpoint(tmp_path)["optimizer"]["state"].values()}
    assert steps - {0} == {20, 8}  # the heads rest in between


@pytest.mark.parametrize("script", ["ppo_pvp", "ppo_simsiam", "ppo_vae"])
@pytest.mark.parametrize(
    ("target", "moved", "spared"), [("policy", "actor", "critic"), ("value", "critic", "actor")]
)
def test_the_loss_moves_the_chosen_encoder_alone(tmp_path, script, target, moved, spared):
    flags = "--update-epochs 1 --num-minibatches 1 --max-grad-norm 1e9"
    plain = train("ppo", tmp_path / "ppo", flags, iterations=1).agent
    agent = train(
        script, tmp_path / "variant", f"{flags} --srl-target {target}", iterations=1
    ).agent
    same = {
        side: torch.equal(*(getattr(x, side).encoder[0].weight for x in (plain, agent)))
        for side in (moved, spared)
    }
    assert same == {moved: False, spared: True}


def test_pvp_never_acts_on_privileged_values(tmp_path, monkeypatch):
    """From one checkpoint, a rollout has the same actions whatever the privileged values are."""

    def lie(obs):
        return obs | {name: obs[name] + 9 for name in ("privileged", "critic")}

    step = Env.step
    observe = Env.observe
    rollouts = []
    monkeypatch.setattr(
        Env, "step", lambda env, action: rollouts[-1].append(action) or step(env, action)
    )
    for name in ("true", "false"):
        rollouts.append([])
        train("ppo_pvp", tmp_path / name)
        if name == "false":
            monkeypatch.setattr(Env, "observe", lambda *args: lie(observe(*args)))
        train("ppo_pvp", None, f"--resume {tmp_path / name}", iterations=3)
    torch.testing.assert_close(*rollouts, rtol=0, atol=0)
    assert logged(tmp_path / "true", "srl/loss")[-1] != logged(tmp_path / "false", "srl/loss")[-1]


def test_frozen_privileged_weights_keep_their_size_through_training_and_resuming(tmp_path):
    def weights(name, flags, **more):
        return checkpoint(train("ppo_pvp", name and tmp_path / name, flags, **more).folder)["srl"][
            "privileged.weight"
        ]

    first = weights("idle", "--srl-coef 0")
    assert not torch.equal(weights("learnt", ""), first)
    assert torch.equal(weights("frozen", "--srl-frozen-gain 15"), 15 * first)
    assert torch.equal(weights(None, f"--resume {tmp_path / 'frozen'}", iterations=3), 15 * first)
    assert (
        logged(tmp_path / "frozen", "srl/view_gap")[0]
        > 3 * logged(tmp_path / "learnt", "srl/view_gap")[0]
    )


def test_plain_ppo_has_the_diagnostics_too(tmp_path):
    train(ppo.__name__, tmp_path)
    assert all(
        np.isfinite(logged(tmp_path, f"srl/{tag}")[0]) for tag in ("effective_rank", "probe_r2")
    )
