"""The two training losses of a next-concept model, whatever its data."""

import torch
import torch.nn.functional as F
from torch import Tensor

from draftgate.ncm.codec import Codec
from draftgate.ncm.generator import Prefix
from draftgate.ncm.model import NextConceptModel
from draftgate.training.schedule import Schedule

_RESAMPLING_RATE = 2e-4
_FIRST_NOISE, _LAST_NOISE = 0.5, 0.1


def codec_loss(codec: Codec, tokens: Tensor) -> Tensor:
    """Half of all batches decode from a hierarchy cut short, so coarse levels learn content."""
    levels = len(codec.config.levels)
    if torch.rand(()) < 0.5:
        levels = 1 + int(torch.randint(levels, ()))
    return codec(tokens, levels)[1]


def codec_rate_scales(codec: Codec, schedule: Schedule) -> dict[str, float]:
    """Learned resampling sums over a whole window, so it needs a lower rate than the rest."""
    if not codec.config.learned_resampling:
        return {}
    return {"quantizer.levels.0.resampling.": min(1.0, _RESAMPLING_RATE / schedule.learning_rate)}


def generator_loss(model: NextConceptModel, prefix: Prefix, tokens: Tensor) -> Tensor:
    """Cross-entropy on the clean codes of `tokens`, given partly random codes below each level.

    The noise teaches a level to mend the mistakes that coarser ones make in generation.
    """
    # Labels must be the codes that the codec gives in evaluation, so autocast is off for them.
    with torch.no_grad(), torch.autocast(tokens.device.type, enabled=False):
        codes = model.codec.encode(tokens)
    chances = torch.linspace(_FIRST_NOISE, _LAST_NOISE, len(codes)).tolist()
    noisy = [
        torch.where(
            torch.rand(clean.shape, device=clean.device) < chance,
            torch.randint_like(clean, model.codec.config.codebook_size),
            clean,
        )
        for clean, chance in zip(codes, chances, strict=True)
    ]
    logits = torch.cat(model.teacher_force(prefix, noisy), 1)
    return F.cross_entropy(logits.flatten(0, 1), torch.cat(codes, 1).flatten())
