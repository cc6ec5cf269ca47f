"""Guidance and one step of Euler or DPM-Solver++ (2M), as a network, so that they run on the GPU with the rest."""

import torch
from torch import Tensor, nn


class Step(nn.Module):
    """Timesteps have trailing spacing, which suits the turbo models as well as the others."""

    def __init__(self, alphas: Tensor, prediction_type: str, latent_scale: float, colours: Tensor) -> None:
        super().__init__()
        if prediction_type not in ("epsilon", "v_prediction"):
            raise ValueError(f"a model that predicts {prediction_type} is not supported")
        self.sigmas = torch.cat([torch.zeros(1), ((1 - alphas) / alphas).sqrt()])  # by timestep + 1
        self.predicts_velocity = prediction_type == "v_prediction"
        self.latent_scale = latent_scale
        self.colours = colours  # [3, channels + 1]: an affine guess of the decoder

    def forward(
        self,
        latents: Tensor,
        wanted: Tensor,
        unwanted: Tensor,
        earlier: Tensor,
        guidance: Tensor,
        index: Tensor,
        steps: Tensor,
        second_order: Tensor,
    ) -> tuple[Tensor, ...]:
        """Latents are scaled as the UNet takes them. `earlier` is the last step's `denoised`."""
        length = len(self.sigmas) - 1
        places = torch.round(length * (steps - index - torch.tensor([-1.0, 0.0, 1.0])) / steps).clamp(0, length)
        sigmas = self.sigmas[places.long()]
        before, now, after = sigmas[0], sigmas[1], sigmas[2]
        prediction = unwanted + guidance * (wanted - unwanted)
        spread = (now * now + 1).sqrt()
        x = latents * spread
        denoised = (latents - now * prediction) / spread if self.predicts_velocity else x - now * prediction
        extrapolates = (second_order > 0) & (index > 0) & (after > 0)
        reach = torch.where(extrapolates, 0.5 * torch.log(now / after) / torch.log(before / now), 0.0)
        target = denoised + reach * (denoised - earlier)
        following = (target + after / now * (x - target)) / (after * after + 1).sqrt()
        decodable = denoised / self.latent_scale
        preview = torch.conv2d(decodable, self.colours[:, :-1, None, None], self.colours[:, -1])
        return following, places[2:] - 1, denoised, decodable, preview
