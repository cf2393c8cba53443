"""Which GPUs a model's name means. A part of a name is enough, but an exact name wins over a longer one."""

import re
from collections.abc import Sequence
from functools import lru_cache

from gpuroom_core.placement.room import NodeCapacity
from gpuroom_core.wire.claim import PlacementRequest

# People leave these words out, so "3080" and "RTX 3080" are both exact names of an "NVIDIA GeForce RTX 3080".
_BRAND_WORDS = "(?:nvidia|geforce|tesla|quadro|rtx|gtx|amd|instinct|radeon)*"


def is_wanted_model(request: PlacementRequest, node: NodeCapacity, name: str) -> bool:
    """Whether a GPU of this node that has this name can serve the request."""
    if not request.model:
        return True
    if not _contains_model(name, request.model):
        return False
    return _is_exact_model(name, request.model) or not _has_exact_model(request, node)


def prefer_exact_model(request: PlacementRequest, nodes: Sequence[NodeCapacity]) -> Sequence[NodeCapacity]:
    """If some of the nodes have exactly the model that is asked for, only those. Otherwise all of them."""
    return (request.model and [node for node in nodes if _has_exact_model(request, node)]) or nodes


def _has_exact_model(request: PlacementRequest, node: NodeCapacity) -> bool:
    """A GPU that is split takes no job itself, so it must not win over its instances, whose names are longer."""
    return any(
        _is_exact_model(device.name or "", request.model or "")
        and not device.partitioned
        and (request.uuids is None or device.uuid in request.uuids)
        for device in (capacity.gpu.device for capacity in node.gpus)
    )


@lru_cache(maxsize=1024)
def _is_exact_model(name: str, model: str) -> bool:
    name, model = ("".join(filter(str.isalnum, text)).lower() for text in (name, model))
    return re.fullmatch(_BRAND_WORDS + re.escape(model), name) is not None


@lru_cache(maxsize=1024)
def _contains_model(name: str, model: str) -> bool:
    """Ignore spaces and dashes, but match whole numbers: "A10" does not match an A100, nor "A100" an RTX A1000."""
    letters = [re.escape(letter) for letter in model if letter.isalnum()]
    start = r"(?<!\d)" if model[0].isdigit() else "(?<![a-z])"
    return re.search(start + r"[\W_]*".join(letters) + r"(?!(?<=\d)\d)", name, re.IGNORECASE) is not None
