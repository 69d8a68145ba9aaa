"""The gradient that reaches each of twelve layers: sigmoid against ReLU."""

import matplotlib.pyplot as plt

import tinygrad_mlp as tm
from tinygrad_mlp import nn

tm.manual_seed(0)
X, y = tm.randn(256, 64), tm.randn(256, 1)
starts = {"sigmoid": nn.init.xavier_normal_, "relu": nn.init.kaiming_normal_}
figure, panel = plt.subplots(layout="constrained")
for activation, initialise in starts.items():
    model = nn.MLP([64] * 12 + [1], activation)
    weights = [layer.weight for layer in model if isinstance(layer, nn.Linear)]
    for weight in weights:
        initialise(weight)
    nn.MSELoss()(model(X), y).backward()
    norms = [weight.grad.norm().item() for weight in weights]
    panel.semilogy(range(1, 13), norms, "o-", label=activation)
    print(f"{activation}: the first layer gets {norms[0] / norms[-1]:.1e} of the last's gradient")
panel.set(xlabel="layer, from the input", ylabel="norm of the weights' gradient")
panel.legend()
figure.savefig("vanishing.png")
print("Wrote vanishing.png.")
