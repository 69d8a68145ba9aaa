"""One neuron and its loss: a picture, a page that steps through it, and the formulas.

python examples/draw_neuron.py
"""

import tinygrad_mlp as tm
from tinygrad_mlp import Tensor, nn

x = Tensor(2.0, requires_grad=True)
w, b = nn.Parameter(-1.5), nn.Parameter(3.5)
z = w * x + b
h = z.tanh()
loss = (h - 1) ** 2

picture = tm.draw(loss, names=locals())
picture.save("graph.png")
picture.save("graph.html")
tm.draw(loss, names=locals(), worksheet=True).save("graph_worksheet.pdf")

print(tm.explain(loss, names=locals()))
print("Wrote graph.png, graph.html and graph_worksheet.pdf.")
