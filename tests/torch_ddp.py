"""Two gloo processes on loopback train a model that uses every kind of rule."""

import copy
import os

import torch
import torch.distributed as dist

import kinds


class Model(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers
        self.linear = torch.nn.Linear(3, 3, dtype=torch.float64)
        self.w = torch.nn.Parameter(torch.tensor(0.5, dtype=torch.float64))

    def forward(self, x):
        x = self.linear(x)
        for layer in self.layers:
            x = layer(x.cos(), self.w)
        return x.square().mean()


def native(x, w):
    return kinds.formula(torch, x, w)


def train(rank, folder, model):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    ours, single = copy.deepcopy(model), copy.deepcopy(model)
    single.layers = [native] * len(model.layers)
    parallel = torch.nn.parallel.DistributedDataParallel(ours)
    optimizers = [torch.optim.SGD(m.parameters(), 0.05) for m in (parallel, single)]
    torch.manual_seed(1)
    for batch in torch.rand(3, 8, 3, dtype=torch.float64):
        parallel(batch[rank::2]).backward()
        single(batch).backward()
        for a, b in zip(ours.parameters(), single.parameters()):
            torch.testing.assert_close(a.grad, b.grad, rtol=1e-12, atol=1e-14)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    os.write(1, b"equal\n")
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # gloo's threads abort if they free a tensor while Python shuts down.


def main(folder):
    torch.manual_seed(0)
    torch.multiprocessing.spawn(train, (folder, Model(list(kinds.KINDS.values()))), nprocs=2)
