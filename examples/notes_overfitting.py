"""A network overfits 100 digits, some wrongly labelled. Four remedies, side by side."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

images, labels = load_digits(return_X_y=True)
X, y, held_out = images[:100] / 16, labels[:100].copy(), (images[100:600] / 16, labels[100:600])
y[::7] = (y[::7] + 3) % 10

remedies = {
    "No remedy": {},
    "L2": {"penalty": lambda model: 3e-3 * nn.l2_penalty(model.parameters())},
    "Dropout": {"dropout": 0.8},
    "Augmentation": {"augment": tm.Augment(rotate=12, scale=0.1, shift=0.7, shape=(8, 8))},
    "Early stopping": {"patience": 10},
}
figure, panels = plt.subplots(1, 5, figsize=(14, 3.2), sharex=True, sharey=True, layout="tight")
for (name, options), panel in zip(remedies.items(), panels, strict=True):
    tm.manual_seed(0)
    model = nn.MLP([64, 128, 10], dropout=options.pop("dropout", 0))
    opt, loss_fn = optim.Adam(model.parameters(), lr=5e-3), nn.CrossEntropyLoss()
    history = tm.fit(
        model, loss_fn, opt, (X, y), 150, 25, validation=held_out, progress=False, **options
    )
    final = loss_fn(tm.predict(model, held_out[0]), held_out[1]).item()
    panel.plot(history.train_loss, label="training")
    panel.plot(history.validation_loss, label="validation")
    panel.set(title=f"{name}: {final:.2f}", xlabel="epoch")
    print(f"{name}: validation loss {final:.2f}")
panels[0].set_ylabel("loss")
panels[0].legend()
figure.savefig("overfitting.png")
print("Wrote overfitting.png.")
