"""A physics-informed network: solve u'' + 2du' + w²u = 0 with u(0) = 1 and u'(0) = 0.

There is no data. The loss holds the network's own second derivative, and the whole step compiles.
"""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import Tensor, nn, optim

DAMPING, FREQUENCY, END, STEPS = 0.3, 2.0, 6.0, 5000


class Oscillator(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.MLP([1, 32, 32, 1], activation="tanh")

    def forward(self, t):
        return 1 + t.tanh() ** 2 * self.net(t - END / 2)  # meets both conditions at t = 0


tm.manual_seed(0)
model = Oscillator()
opt = optim.Adam(model.parameters(), lr=0.01)
scheduler = optim.lr_scheduler.CosineAnnealingLR(opt, T_max=STEPS)


@tm.jit
def step():
    t = Tensor(END * tm.rand(64, 1), requires_grad=True)  # new points in every step
    u = model(t)
    du = tm.grad(u.sum(), t, create_graph=True)
    ddu = tm.grad(du.sum(), t, create_graph=True)
    loss = ((ddu + 2 * DAMPING * du + FREQUENCY**2 * u) ** 2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    return loss


for _ in range(STEPS):
    loss = step()
    scheduler.step()

t = np.linspace(0, END, 200)[:, None]
damped = np.sqrt(FREQUENCY**2 - DAMPING**2)
exact = np.exp(-DAMPING * t) * (np.cos(damped * t) + DAMPING / damped * np.sin(damped * t))
learned = tm.predict(model, t)
error = np.abs(learned - exact).max()
print(f"mean squared residual {loss:.1e}; largest error {error:.1e}")

figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
ax.plot(t, exact, color="silver", linewidth=5, label="exact")
ax.plot(t, learned, label="network")
ax.set(xlabel="t", ylabel="u")
ax.legend()
figure.savefig("physics_informed.png")
