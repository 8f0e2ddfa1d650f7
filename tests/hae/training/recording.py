"""A stand-in for CUDA's graph capture: it records a function's operations once, and then replays only those.

As in a graph, Python does not run again, every tensor keeps its address, and a value cannot be read while recording.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
# Their result, or its shape, depends on a tensor's values.
READS = {aten._local_scalar_dense, aten.is_nonzero, aten.equal, aten.nonzero, aten.masked_select, aten._unique2}


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def address(tensor):
    return tensor.untyped_storage().data_ptr()


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []
        # Scalars that come from Python alone, as geoopt's curvature does. They would lie on the host.
        self.on_host = set()

    def refuse_what_a_graph_cannot_hold(self, func, inputs, args):
        indexed_by_mask = func.overloadpacket is aten.index and any(t.dtype == torch.bool for t in tensors_in(args[1]))
        if (func.overloadpacket in READS or indexed_by_mask) and any(address(t) not in self.on_host for t in inputs):
            raise RuntimeError(f"{func} reads from the device during a capture")
        if func.overloadpacket is aten.lift_fresh and inputs[0].ndim:
            raise RuntimeError("a tensor is copied from the host during a capture")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        inputs = tensors_in(args, kwargs)
        self.refuse_what_a_graph_cannot_hold(func, inputs, args)
        # Aliases keep the memory and the shape of this moment, whatever becomes of the tensors.
        frozen_args = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        result = func(*args, **kwargs)
        outputs = [tensor.detach() for tensor in tensors_in(result)]
        is_constant = func.overloadpacket in (aten.lift_fresh, aten.zeros, aten.scalar_tensor) and result.ndim == 0
        if is_constant or (inputs and all(address(tensor) in self.on_host for tensor in inputs)):
            self.on_host.update(map(address, outputs))
        else:
            self.on_host.difference_update(map(address, outputs))
        shared = set(map(address, inputs))
        targets = [None if address(tensor) in shared else tensor for tensor in outputs]
        writes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        if func.namespace == "aten":
            self.operations.append((func, *frozen_args, targets, writes or any(t is not None for t in targets)))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, targets, has_effect in self.operations:
            if has_effect:
                for target, value in zip(targets, tensors_in(func(*args, **kwargs)), strict=True):
                    if target is not None:
                        target.copy_(value)


def capture(work):
    work()  # As on CUDA, where this makes the cached constants.
    with Recording() as recording:
        work()
    return recording.replay
