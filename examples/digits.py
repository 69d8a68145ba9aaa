"""Train a network on scikit-learn's handwritten digits, and print its held-out accuracy."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

images, labels = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images / 16, labels, random_state=0, stratify=labels)

tm.manual_seed(0)
model = nn.MLP([64, 128, 64, 10], dropout=0.1)
print(model)
tm.fit(model, nn.CrossEntropyLoss(), optim.Adam(model.parameters(), lr=2e-3), (X, y), epochs=60)

accuracy = (tm.predict(model, X_test).argmax(1) == y_test).mean()
print(f"held-out accuracy: {accuracy:.1%} on {len(y_test)} digits")
