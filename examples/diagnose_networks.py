"""Three networks on the same two rings: one too deep, one trained too hard, and a healthy one.

python examples/diagnose_networks.py     (the plots need matplotlib)
"""

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

tm.manual_seed(0)
X = tm.randn(300, 2).numpy()
y = (np.hypot(*X.T) > 1.1).astype(int)
loss_fn = nn.CrossEntropyLoss()


def trained(model, lr):
    opt = optim.Adam(model.parameters(), lr=lr)
    for _ in range(100):
        opt.zero_grad()
        loss_fn(model(X), y).backward()
        opt.step()
    return model


deep = tm.diagnose(nn.MLP([2, *[16] * 10, 2], "sigmoid"), loss_fn, X, y)
print(f"Ten sigmoid layers\n{deep}\n")
deep.plot().savefig("diagnosis.png")

killed = trained(nn.MLP([2, 32, 32, 2]), lr=3.0)
print(f"ReLUs after Adam at lr=3\n{tm.diagnose(killed, loss_fn, X, y)}\n")

healthy = trained(nn.MLP([2, 32, 32, 2]), lr=0.01)
print(f"ReLUs after Adam at lr=0.01\n{tm.diagnose(healthy, loss_fn, X, y)}\n")
tm.plot_decision_boundary(healthy, X, y).savefig("boundary.png")
print("Wrote diagnosis.png and boundary.png.")
