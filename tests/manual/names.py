"""The public modules, under the names that users import them as."""

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

PUBLIC = {"tm": tm, "nn": nn, "F": nn.functional, "optim": optim}
