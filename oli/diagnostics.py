"""What the networks' latents hold."""

import torch
from torch import Tensor, nn


def effective_rank(z: Tensor) -> Tensor:
    """Over how many directions the latents [samples, width] vary: 1 if they lie on a line."""
    variances = torch.linalg.eigvalsh(torch.atleast_2d(z.T.cov()))  # along each principal axis
    deviations = variances.clamp(min=0).sqrt()
    return torch.special.entr(deviations / deviations.sum()).sum().exp()


def spread(z: Tensor) -> Tensor:
    """How far the latents' directions stray from their mean: 0 is collapse, and 1 the most."""
    return nn.functional.normalize(z, dim=1).var(0, correction=0).sum().sqrt()


def probe_r2(z: Tensor, target: Tensor) -> Tensor:
    """R² of a linear map between two [steps, envs, ...], on the envs that it was not fitted to."""

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        train, test = (half.flatten(0, 1) for half in x.tensor_split(2, dim=1))
        return train - train.mean(0), test - train.mean(0)

    x, x_test = halves(z)
    y, y_test = halves(target)
    ridge = (1e-4 * x.square().sum(0).mean() + 1e-9) * torch.eye(x.shape[1], device=x.device)
    weights = torch.linalg.solve(x.T @ x + ridge, x.T @ y)
    residual = (x_test @ weights - y_test).square().sum()
    return 1 - residual / (y_test - y_test.mean(0)).square().sum()


def diagnose(z_actor: Tensor, z_critic: Tensor, critic_obs: Tensor) -> dict[str, Tensor]:
    """`critic_obs` [steps, envs, width] starts with the root's velocity. The latents are flat."""
    if not (z_actor.isfinite().all() and z_critic.isfinite().all()):
        return {}
    return {
        "srl/effective_rank": effective_rank(z_actor),
        "srl/value_effective_rank": effective_rank(z_critic),
        "srl/spread": spread(z_actor),
        "srl/value_spread": spread(z_critic),
        "srl/probe_r2": probe_r2(z_actor.unflatten(0, critic_obs.shape[:2]), critic_obs[..., :3]),
    }
