import numpy as np

from tests.oracle import case, floats, raw, table

EDGES = np.array([np.nan, 0, 1, -1, 2, -2, 0.5, -0.5])
LINE = np.concatenate([EDGES, np.linspace(-30.1, 50.3, 200), np.geomspace(1e-8, 600, 60)])
UNIT = np.concatenate([EDGES, np.linspace(0.001, 0.999, 50), np.geomspace(1e-300, 0.1, 20)])
POSITIVE = np.concatenate([EDGES, np.geomspace(1e-3, 300, 17)])
BESSEL = [
    getattr(raw, f"Bessel{name}")
    for name in ["I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1"]
]
UNARY = [raw.Lgamma, raw.Digamma, raw.Dawsn, raw.Expint, raw.FresnelCos, raw.FresnelSin, raw.Spence, *BESSEL]

test_one_operand = table(
    [case(op, x=LINE) for op in UNARY],
    [case(op, x=np.array([np.inf, -np.inf])) for op in UNARY],
    case(lambda x: [op(x=x) for op in UNARY], floats(2, 9, low=0.1, high=20)).within(1e-4),
    case(lambda x: [op(x=x) for op in UNARY], floats(0, 2)),
    case(lambda x: [op(x=x) for op in UNARY], np.float64(1.5)),
    [
        case(lambda x: [raw.Lgamma(x=x), raw.Digamma(x=x)], floats(9, dtype=dtype, low=0.1))
        for dtype in (np.float16, np.float32)
    ],
    [case(op, x=x) for op in (raw.Ndtri, raw.Erfinv) for x in (UNIT, floats(20, low=-0.99, high=0.99))],
    may_defer=False,
)

test_several_operands = table(
    [case(op, a=POSITIVE[:, None], x=POSITIVE) for op in (raw.Igamma, raw.Igammac)],
    case(raw.Igamma, a=floats(5, low=0.1, high=9), x=np.array([[1], [np.inf]], np.float32)),
    case(raw.IgammaGradA, a=POSITIVE[:, None], x=POSITIVE).within(1e-7),
    case(raw.Zeta, x=np.array([np.nan, 0.5, 1, 1.5, 2, 3, 7.25, 40])[:, None], q=np.append(POSITIVE, [-2.3, -7.5])),
    case(raw.Polygamma, a=np.array([-1, 0, 0.5, 1, 2, 5])[:, None], x=np.append(POSITIVE, -2.3)),
    case(raw.Betainc, a=np.repeat(POSITIVE, 8), b=np.tile(POSITIVE, 8), x=floats(200, dtype=np.float64, low=0, high=1)),
    case(raw.Betainc, a=np.float64(2), b=np.float64(0.5), x=UNIT),
    case(raw.Betainc, a=floats(2), b=floats(3), x=floats(3)).failing(),
    case(raw.NextAfter, x1=floats(5), x2=np.float32(0)).within(0),
    may_defer=False,
)
