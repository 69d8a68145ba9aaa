import numpy as np

from tests.ops.case import numpy_case

SUBSCRIPTS = [
    "ij,jk->ik",
    "ij,ij->",
    "bij,bjk->kbi",
    "i,j",
    "ij->j",
    "ii->i",
    "iij,k->ik",
    "ij,jk,kl->li",
    "i,i,i->i",
    ",i->i",
    "ji",
]


def matrices(pick):
    n, k, m = pick.shape(3, 3)
    batch = pick.shape(max_ndim=2)
    a = pick.one_of((k,), (n, k), (*pick.narrowed(batch), n, k))
    b = pick.one_of((k,), (k, m), (*pick.narrowed(batch), k, m))
    return [pick.floats(a), pick.floats(b)]


def labelled(pick):
    subscripts = pick.one_of(*SUBSCRIPTS)
    sizes = dict(zip("bijkl", pick.shape(5, 5), strict=True))
    terms = subscripts.partition("->")[0].split(",")
    return [pick.floats([sizes[c] for c in term]) for term in terms], {"subscripts": subscripts}


CASES = [
    numpy_case("matmul", np.matmul, matrices),
    numpy_case("outer", np.outer, lambda pick: [pick.floats(pick.shape(0, 2)) for _ in range(2)]),
    numpy_case(
        "diag", np.diag, lambda pick: ([pick.floats(pick.shape(1, 2))], {"k": pick.integer(-2, 2)})
    ),
    numpy_case(
        "trace",
        np.trace,
        lambda pick: ([pick.floats(pick.shape(2, 3))], {"offset": pick.integer(-2, 2)}),
    ),
    numpy_case("einsum", lambda *xs, subscripts: np.einsum(subscripts, *xs), labelled),
]
