"""A character-level RNN, written as a plain loop, that learns a short text by heart."""

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim
from tinygrad_mlp.nn import functional as F

TEXT = (
    "the forward pass computes each value from its parents. "
    "the backward pass walks the same graph in reverse, and multiplies by each local slope. "
    "where two paths meet, their gradients add up. "
)
WINDOW = 16


class CharRNN(nn.Module):
    def __init__(self, letters, width=64):
        super().__init__()
        self.embed = nn.Embedding(letters, width)
        self.recur = nn.Linear(width, width)
        self.read = nn.Linear(width, letters)

    def forward(self, codes):
        """(batch, time) letters give (batch, letters, time) scores for the letter that follows."""
        inputs = self.embed(codes)
        h, states = tm.zeros_like(inputs[:, 0]), []
        for t in range(codes.shape[1]):
            h = (inputs[:, t] + self.recur(h)).tanh()
            states.append(h)
        return self.read(tm.stack(states, axis=1)).swapaxes(1, 2)


letters, codes = np.unique(list(TEXT), return_inverse=True)
windows = np.lib.stride_tricks.sliding_window_view(codes, WINDOW + 1)

tm.manual_seed(0)
model = CharRNN(len(letters))
opt = optim.Adam(model.parameters(), lr=5e-3)
data = windows[:, :-1], windows[:, 1:]
history = tm.fit(model, F.cross_entropy, opt, data, epochs=100, batch_size=43, clip_norm=1.0)
history.plot().savefig("char_rnn.png")

written = codes[:WINDOW].tolist()
while len(written) < len(TEXT):
    with tm.no_grad():
        scores = model(np.array([written[-WINDOW:]]))
    written.append(scores[0, :, -1].argmax().item())
recited = "".join(letters[written])
print(f"from {TEXT[:WINDOW]!r}: {recited}")
