"""An autoencoder that squeezes scikit-learn's digits from 64 pixels into 8 numbers."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim


class Autoencoder(nn.Module):
    def __init__(self, pixels=64, code=8):
        super().__init__()
        self.encoder = nn.MLP([pixels, 64, code])
        self.decoder = nn.MLP([code, 64, pixels])

    def forward(self, x):
        return self.decoder(self.encoder(x)).sigmoid()


images = load_digits().data / 16
unseen, X = images[:300], images[300:]

tm.manual_seed(0)
model = Autoencoder()
tm.fit(model, nn.MSELoss(), optim.Adam(model.parameters(), lr=3e-3), (X, X), epochs=100)

rebuilt = tm.predict(model, unseen)
error, baseline = np.mean((rebuilt - unseen) ** 2), np.mean((X.mean(0) - unseen) ** 2)
print(f"held-out squared error: {error:.4f}, against {baseline:.4f} for the mean image")

figure, axes = plt.subplots(2, 10, figsize=(8, 2), layout="constrained")
for row, pictures, label in zip(axes, [unseen, rebuilt], ["unseen", "rebuilt"], strict=True):
    row[0].set_ylabel(label)
    for ax, picture in zip(row, pictures, strict=False):
        ax.imshow(picture.reshape(8, 8), cmap="gray_r", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[])
figure.savefig("autoencoder.png")
